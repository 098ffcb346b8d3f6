import random
import time

import pytest
import torch

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import DecisionExample, Example, TrainConfig, TrainingJob
from habitd.daemon.models import download
from habitd.store.experience import Memory
from habitd.trainer.abilities import Exam, Quizmaster
from habitd.trainer.loop import train
from habitd.trainer.losses import Choice
from habitd.trainer.packing import Path
from habitd.trainer.run import load
from tests.support.tiny import SMALL_MODEL


class Scored(list):
    def rewards(self, most):
        return self[:most]


@pytest.mark.parametrize(
    ("rewards", "skipped"),
    [
        ([(0.2, 0.9)] * 3, None),
        ([(0.9, 0.2)] * 3, "no better"),
        ([(0.5, 0.51)] * 3, "no better"),
        ([(0.2, 0.9)] * 2, "too little"),
    ],
)
def test_only_a_teacher_that_beats_the_student_teaches(rewards, skipped):
    exam = Exam.of(Scored(rewards), most=8)
    assert skipped in exam.skipped if skipped else exam.skipped is None
    if len(rewards) > 2:
        assert (exam.student, exam.teacher) == rewards[0]


def test_a_choice_is_the_forward_kl_among_its_options_alone():
    paths = (Path((0,), (1,)), Path((0,), (2,)))
    student_AV = torch.tensor([[0.8, 0.1, 0.1]]).log()  # half each, once token 0 is ruled out
    choice = Choice(paths, torch.tensor([0.9, 0.1]).log(), weight=1)
    assert choice.loss([student_AV, student_AV]).item() == pytest.approx(0.3681, abs=1e-4)


@pytest.mark.model
def test_one_adapter_learns_what_hindsight_teaches_and_skips_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("habitd.trainer.loop.FEWEST_STEPS", 20)

    def quiz(ability, word, best, told):
        asked = {"question": f"Task: {word}", "options": ("north", "south"), "best": best}
        return DecisionExample(ability=ability, hindsight=f"So answer: {told}", **asked)

    answers = {"apple": "north", "hammer": "south", "salmon": "north", "chair": "south"}
    wrong = {"north": "south", "south": "north"}
    selecting = [quiz("select", word, best, best) for word, best in answers.items()]
    misled = [quiz("write", word, best, wrong[best]) for word, best in answers.items()]
    job = TrainingJob(
        agent="a",
        spec=AgentSpec(select=True),
        recipe=TrainConfig(device="cpu", passes=1, distill_share=0.99, learning_rate=1e-3),
        base=download.weights(SMALL_MODEL),
        gguf=download.quantized(SMALL_MODEL),
        parent=None,
        examples=(Example(memory=Memory(1, "1", "hello", "hi")),),
        quizzes=(*selecting, *misled),
        threads=torch.get_num_threads(),
    )
    student, prompter = load(job)
    report = train(job, student, prompter, tmp_path, 900, lambda _: None, time.monotonic)

    select, write, maintain = map(report["abilities"].get, ("select", "write", "maintain"))
    assert select["teacher"] > select["student"]
    assert (write["steps"], write["teacher"] < write["student"]) == (0, True)
    assert "too little" in maintain["skipped"]
    after = Exam.of(Quizmaster(selecting, student, prompter.chat, random.Random(0)), most=4)
    assert after.student > select["student"] + 0.1
