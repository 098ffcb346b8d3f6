import random
import time
from contextlib import closing

import pytest
import torch

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import Example, TrainConfig, TrainingJob
from habitd.daemon.models import download
from habitd.environments import Setting
from habitd.store.events import Invention
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.store.records import Step
from habitd.trainer.loop import train
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.updates import Updater
from habitd.trainer.rl.trainer import GrpoTrainer
from habitd.trainer.run import load
from tests.support.corridor import WALK, walk
from tests.support.devices import DEVICE
from tests.support.tiny import SMALL_MODEL

pytestmark = pytest.mark.model


def going(seq, input, way):
    steps = (Step(call=walk(way), result="At 1."),)
    invention = Invention(world="empty", way="explored")
    return Memory(seq, str(seq), input, Text("Done."), steps=steps, invention=invention)


@pytest.fixture
def job(corridor):
    def job(options=None, **recipe):
        agent = corridor(navigate=True, attribute=True) | {"max_steps": 2, "max_output_tokens": 14}
        shown = (going(2, "step to starboard", "right"),)
        return TrainingJob(
            agent="a",
            spec=AgentSpec(**agent),
            recipe=TrainConfig(device=DEVICE, **recipe),
            base=download.weights(SMALL_MODEL),
            gguf=download.quantized(SMALL_MODEL),
            parent=None,
            examples=(Example(memory=going(1, "walk on", "right"), shown=shown),),
            threads=torch.get_num_threads(),
            tools=(WALK.model_copy(update={"safe": True}),),
            setting=Setting(environment="corridor", options=options or {}),
        )

    return job


def test_experience_guides_a_sample_is_stripped_from_it_and_an_update_follows_it(job, tmp_path):
    student, prompter = load(job := job())
    rng, read = random.Random(0), prompter.template.tokenizer.decode
    sampler = Sampler(job, student, tmp_path, rng)
    with closing(GrpoTrainer(job, student, prompter, sampler, tmp_path, rng)) as grpo:
        group = next(found for _ in range(12) if (found := grpo.loss_terms()))
        assert grpo.loss_terms() is group  # for a second update, in which the ratio has moved
    turns = [turn for rollout in group for turn in rollout]
    assert [rollout[0].guided for rollout in group] == [False, False, True, True]
    assert not any("starboard" in read(turn.path.prompt) for turn in turns)
    for turn in turns:  # nothing is trained yet, so only the experience can set the two apart
        assert torch.allclose(turn.old_A, turn.reference_A, atol=0.1) != turn.guided

    def merit():
        scores = student.scores([[turn.path for turn in turns]])
        return sum(m.advantage * s.sum().item() for m, s in zip(turns, scores, strict=True))

    before, frozen = merit(), student.snapshot()
    Updater(student).step(group, 1e-4)
    assert merit() > before
    with student.as_of(frozen):
        assert merit() == pytest.approx(before)


@pytest.mark.parametrize("broken", [False, True])
def test_a_cycle_reinforces_and_outlives_its_sandbox(job, tmp_path, monkeypatch, broken):
    monkeypatch.setattr("habitd.trainer.pace.FEWEST_STEPS", 3)
    job = job({"broken": broken}, passes=1, reinforce_share=0.5, distill_share=0)
    rates, step = [], Updater.step
    monkeypatch.setattr(Updater, "step", lambda *given: rates.append(given[2]) or step(*given))
    monkeypatch.setattr("habitd.trainer.pace.lr_schedule", lambda *_: 1)
    report = train(job, *load(job), tmp_path, 900, lambda _: None, time.monotonic)
    assert rates == pytest.approx([6e-4, 6e-4, 1e-4])
    grpo = report.reinforcement
    assert (report.steps, grpo.rollouts) == (3, 0 if broken else 4)
    assert "the floor gave way" in grpo.stopped if broken else grpo.stopped is None
