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
from habitd.store.outputs import Text
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.updates import Updater
from habitd.trainer.rl.stages import ContrastTerm, Stages, gate, reward_gap, signal, stage_is_over
from habitd.trainer.rl.trainer import GrpoTrainer
from habitd.trainer.run import load
from tests.support.devices import DEVICE
from tests.support.tiny import SMALL_MODEL

TASK = Memory(1, "1", "Which gate?", Text("north"))
SHOWN = (Memory(2, "2", "Which gate?", Text("north")),) * 2
NOISE = Note(3, Noted(agent="a", level="tip", author="agent", text="It is south.", cue=""))


def job(contrast=1.0, **recipe):
    evolve = {"schedule": "sequential", "contrast": contrast}
    return TrainingJob(
        agent="a",
        spec=AgentSpec(output="label", labels=["north", "south", "east", "west"], evolve=evolve),
        recipe=TrainConfig(device=DEVICE, **recipe),
        base=download.weights(SMALL_MODEL),
        gguf=download.quantized(SMALL_MODEL),
        parent=None,
        examples=(Example(memory=TASK),),
        threads=torch.get_num_threads(),
    )


@pytest.mark.model
def test_what_knowledge_makes_likelier_is_distilled_into_the_bare_prompt(tmp_path):
    student, prompter = load(one := job())
    rng, begun = random.Random(0), []
    sampler = Sampler(one, student, tmp_path, rng)

    def begin(done):
        begun.append(done)
        informed = StageTask(memory=TASK, shown=SHOWN, noise=(NOISE,))
        return Stage(tasks=(StageTask(memory=TASK) if begun[1:] else informed,))

    with closing(GrpoTrainer(one, student, prompter, sampler, tmp_path, rng)) as grpo:
        stages = Stages(grpo, student, prompter, sampler, begin)
        batches = [stages.loss_terms(step) for step in range(7)]
    found = [[g for g in batch if isinstance(g[0], ContrastTerm)] for batch in batches]
    assert begun[0] == 0
    assert 3 <= begun[1] <= 5
    assert not any(found[begun[1] :])

    right = TokenPath(prompter.encode(TASK.input), prompter.completion(TASK))
    contrasts = [group for batch in found for group in batch]
    assert {group[0].path.prompt for group in contrasts} == {right.prompt}
    [before] = student.likelihoods([[right]])
    terms = [group for group in batches[0] if not isinstance(group[0], ContrastTerm)]
    silent = [[type(r)(**vars(r) | {"advantage": 0.0}) for r in group] for group in terms[:1]]
    Updater(student).step([*silent, *contrasts], 1e-4)
    assert student.likelihoods([[right]])[0] > before


@pytest.mark.model
async def test_the_trainer_waits_for_each_stage_and_goes_on_from_a_checkpoint(tmp_path):
    kept, asked = tmp_path / "kept", []
    kept.mkdir()

    async def on_checkpoint(done, folder):
        asked.append(done)
        for name in (adapters.SERVED, adapters.WEIGHTS, adapters.SETTINGS):
            (folder / name).replace(kept / name)
        return Stage(tasks=(StageTask(memory=TASK, shown=SHOWN),))

    async def run(**resumed):
        one = job(passes=1, reinforce_share=0.05, distill_share=0).model_copy(update=resumed)
        return await run_trainer(one, tmp_path, lambda _: None, BackgroundPauser(), on_checkpoint)

    first = await run(done=0.9)
    second = await run(done=asked[0], checkpoint=kept)
    assert asked == pytest.approx([0.95, 0.95], abs=0.03)
    assert first.steps > second.steps > 0
    assert second.reinforcement.rollouts >= 16


@pytest.mark.parametrize(
    ("bare", "informed", "misled", "opened", "expected"),
    [(-2, -1.2, -2.5, 0.4, 0.7616), (-2, -1.2, -1.7, 0, 0.6640), (-2, -4, -1, 1, -0.9951)],
)
def test_the_gate_and_the_signal(bare, informed, misled, opened, expected):
    bare, informed, misled = torch.tensor([[bare], [informed], [misled]])
    assert gate(informed - bare, misled - bare).item() == pytest.approx(opened, abs=1e-4)
    assert signal(bare, informed, misled).item() == pytest.approx(expected, abs=1e-4)


def test_no_gradient_flows_through_the_signal():
    logprobs = torch.tensor([[-2.0, -0.15]], requires_grad=True)
    signal_A = signal(logprobs[:, 0], torch.tensor([-1.2]), torch.tensor([-2.5]))
    benefit = reward_gap([1, 1], [1, 0])
    ContrastTerm(TokenPath((), (0,)), benefit, signal_A).loss([logprobs]).backward()
    assert logprobs.grad[0].tolist() == pytest.approx([-0.3808, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("gap", "updates", "over"), [(0, 2, False), (0.03, 3, True), (0.04, 4, False), (1, 5, True)]
)
def test_a_stage_ends_early_once_knowledge_adds_nothing(gap, updates, over):
    assert stage_is_over(gap, updates) == over
