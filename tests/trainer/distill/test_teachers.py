import random
import time

import pytest
import torch

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import DecisionExample, Example, TrainConfig, TrainingJob
from habitd.daemon.models import download
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.trainer.distill.teachers import DecisionTeacher, TeacherEval
from habitd.trainer.loop import train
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
    measured = TeacherEval.of(Scored(rewards), most=8)
    assert skipped in measured.skipped if skipped else measured.skipped is None
    if len(rewards) > 2:
        assert (measured.student, measured.teacher) == rewards[0]


@pytest.mark.model
def test_one_adapter_learns_what_hindsight_teaches_and_skips_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("habitd.trainer.loop.FEWEST_STEPS", 20)

    def decision(ability, word, best, told):
        asked = {"question": f"Task: {word}", "options": ("north", "south"), "best": best}
        return DecisionExample(ability=ability, hindsight=f"So answer: {told}", **asked)

    answers = {"apple": "north", "hammer": "south", "salmon": "north", "chair": "south"}
    wrong = {"north": "south", "south": "north"}
    selecting = [decision("select", word, best, best) for word, best in answers.items()]
    misled = [decision("write", word, best, wrong[best]) for word, best in answers.items()]
    job = TrainingJob(
        agent="a",
        spec=AgentSpec(select=True),
        recipe=TrainConfig(device="cpu", passes=1, distill_share=0.99, learning_rate=1e-3),
        base=download.weights(SMALL_MODEL),
        gguf=download.quantized(SMALL_MODEL),
        parent=None,
        examples=(Example(memory=Memory(1, "1", "hello", Text("hi"))),),
        quizzes=(*selecting, *misled),
        threads=torch.get_num_threads(),
    )
    student, prompter = load(job)
    report = train(job, student, prompter, tmp_path, 900, lambda _: None, time.monotonic)

    select, write, maintain = map(report.abilities.get, ("select", "write", "maintain"))
    assert select.teacher > select.student
    assert (write.steps, write.teacher < write.student) == (0, True)
    assert "too little" in maintain.skipped
    after = TeacherEval.of(
        DecisionTeacher(selecting, student, prompter.template, random.Random(0)), most=4
    )
    assert after.student > select.student + 0.1
