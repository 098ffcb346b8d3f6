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
from habitd.store.records import Step
from habitd.trainer.coach import Coach
from habitd.trainer.loop import train
from habitd.trainer.run import load
from habitd.trainer.sampler import Sampler
from habitd.trainer.updates import Updater
from tests.support.corridor import WALK, walk
from tests.support.tiny import SMALL_MODEL

pytestmark = pytest.mark.model


def going(seq, input, way):
    steps = (Step(call=walk(way), result="At 1."),)
    invention = Invention(world="empty", way="explored")
    return Memory(seq, str(seq), input, "Done.", steps=steps, invention=invention)


@pytest.fixture
def job(corridor):
    def job(options=None, **recipe):
        agent = corridor(navigate=True, attribute=True) | {"max_steps": 2, "max_output_tokens": 14}
        shown = (going(2, "step to starboard", "right"),)
        return TrainingJob(
            agent="a",
            spec=AgentSpec(**agent),
            recipe=TrainConfig(device="cpu", **recipe),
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
    rng, read = random.Random(0), prompter.chat.tokenizer.decode
    sampler = Sampler(job, student, tmp_path, rng)
    with closing(Coach(job, student, prompter, sampler, tmp_path, rng)) as coach:
        group = next(found for _ in range(12) if (found := coach.exercises()))
        assert coach.exercises() is group  # for a second update, in which the ratio has moved
    moves = [move for rollout in group for move in rollout]
    assert [rollout[0].guided for rollout in group] == [False, False, True, True]
    assert not any("starboard" in read(move.path.prompt) for move in moves)
    for move in moves:  # nothing is trained yet, so only the experience can set the two apart
        assert torch.allclose(move.old_A, move.reference_A, atol=0.1) != move.guided

    def merit():
        scores = student.scores([[move.path for move in moves]])
        return sum(m.advantage * s.sum().item() for m, s in zip(moves, scores, strict=True))

    before, frozen = merit(), student.snapshot()
    Updater(student).step(group, 1e-4)
    assert merit() > before
    with student.as_of(frozen):
        assert merit() == pytest.approx(before)


@pytest.mark.parametrize("broken", [False, True])
def test_a_cycle_reinforces_and_outlives_its_sandbox(job, tmp_path, monkeypatch, broken):
    monkeypatch.setattr("habitd.trainer.loop.FEWEST_STEPS", 3)
    job = job({"broken": broken}, passes=1, reinforce_share=0.5, distill_share=0)
    report = train(job, *load(job), tmp_path, 900, lambda _: None, time.monotonic)
    grpo = report["reinforcement"]
    assert (report["steps"], grpo["rollouts"]) == (3, 0 if broken else 4)
    assert "the floor gave way" in grpo["stopped"] if broken else grpo["stopped"] is None
