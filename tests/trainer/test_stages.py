import random
from contextlib import closing

import pytest
import torch

from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import Example, Stage, StageTask, TrainConfig, TrainingJob
from habitd.daemon.learning.trainer_process import run_trainer
from habitd.daemon.models import download
from habitd.store import adapters
from habitd.store.events import Noted
from habitd.store.experience import Memory
from habitd.store.notes import Note
from habitd.trainer.coach import Coach
from habitd.trainer.contrast import Contrasted
from habitd.trainer.packing import Path
from habitd.trainer.run import load
from habitd.trainer.sampler import Sampler
from habitd.trainer.stages import Stages
from habitd.trainer.updates import Updater
from tests.support.tiny import SMALL_MODEL

pytestmark = pytest.mark.model

TASK = Memory(1, "1", "Which gate?", "north")
SHOWN = (Memory(2, "2", "Which gate?", "north"),) * 2
NOISE = Note(3, Noted(agent="a", level="tip", author="agent", text="It is south.", cue=""))


def job(contrast=1.0, **recipe):
    evolve = {"schedule": "sequential", "contrast": contrast}
    return TrainingJob(
        agent="a",
        spec=AgentSpec(output="label", labels=["north", "south", "east", "west"], evolve=evolve),
        recipe=TrainConfig(device="cpu", **recipe),
        base=download.weights(SMALL_MODEL),
        gguf=download.quantized(SMALL_MODEL),
        parent=None,
        examples=(Example(memory=TASK),),
        threads=torch.get_num_threads(),
    )


def test_what_knowledge_makes_likelier_is_distilled_into_the_bare_prompt(tmp_path):
    student, prompter = load(one := job())
    rng, begun = random.Random(0), []
    sampler = Sampler(one, student, tmp_path, rng)

    def begin(done):
        begun.append(done)
        informed = StageTask(memory=TASK, shown=SHOWN, noise=(NOISE,))
        return Stage(tasks=(StageTask(memory=TASK) if begun[1:] else informed,))

    with closing(Coach(one, student, prompter, sampler, tmp_path, rng)) as coach:
        stages = Stages(coach, student, prompter, sampler, begin)
        batches = [stages.exercises(step) for step in range(7)]
    found = [[g for g in batch if isinstance(g[0], Contrasted)] for batch in batches]
    assert begun[0] == 0
    assert 3 <= begun[1] <= 5
    assert not any(found[begun[1] :])

    right = Path(prompter.prompt(TASK.input, ()), prompter.completion(TASK))
    contrasts = [group for batch in found for group in batch]
    assert {group[0].path.prompt for group in contrasts} == {right.prompt}
    [before] = student.likelihoods([[right]])
    rated = [group for group in batches[0] if not isinstance(group[0], Contrasted)]
    silent = [[type(r)(**vars(r) | {"advantage": 0.0}) for r in group] for group in rated[:1]]
    Updater(student).step([*silent, *contrasts], 1e-4)
    assert student.likelihoods([[right]])[0] > before


async def test_the_trainer_waits_for_each_stage_and_goes_on_from_a_checkpoint(tmp_path):
    kept, asked = tmp_path / "kept", []
    kept.mkdir()

    async def staging(done, folder):
        asked.append(done)
        for name in (adapters.SERVED, adapters.WEIGHTS, adapters.SETTINGS):
            (folder / name).replace(kept / name)
        return Stage(tasks=(StageTask(memory=TASK, shown=SHOWN),))

    async def run(**resumed):
        one = job(passes=1, reinforce_share=0.05, distill_share=0).model_copy(update=resumed)
        return await run_trainer(one, tmp_path, lambda _: None, BackgroundPauser(), staging)

    first = await run(done=0.9)
    second = await run(done=asked[0], checkpoint=kept)
    assert asked == pytest.approx([0.95, 0.95], abs=0.03)
    assert first["steps"] > second["steps"] > 0
    assert second["reinforcement"]["rollouts"] >= 16
