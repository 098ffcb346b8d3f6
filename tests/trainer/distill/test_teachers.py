import random
import time
from types import SimpleNamespace

import pytest
import torch

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import DecisionExample, Example, TrainConfig, TrainingJob
from habitd.daemon.models import download
from habitd.daemon.models.template import ChatTemplate
from habitd.store.experience import Memory
from habitd.store.outputs import Json, Text
from habitd.trainer.distill.losses import Target
from habitd.trainer.distill.teachers import AnswerTeacher, DecisionTeacher, TeacherEval
from habitd.trainer.loop import train
from habitd.trainer.model.tokens import TokenPrompter
from habitd.trainer.run import load
from tests.support.devices import DEVICE
from tests.support.scripted import Bytes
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


def test_a_teacher_is_measured_only_while_there_is_time():
    rewards, clock = Scored([(0, 1)] * 3 + [(1, 0)] * 9), iter(range(0, 900, 10)).__next__
    assert TeacherEval.of(rewards, 12, 5, clock).teacher == 1
    assert TeacherEval.of(rewards, 12, 500, clock).teacher == 0.25


@pytest.mark.parametrize(
    ("sample", "corrected", "scored"),
    [("[1, 2, 3, 4]", 0, 0), ("[1, 2, 3, 0]", 1, 0.25), ("[0]", 1, 1), ("[1, 2", 1, 1)],
)
def test_the_teacher_scores_a_sample_as_often_as_it_falls_short(sample, corrected, scored):
    spec, task = AgentSpec(output="json"), Memory(1, "1", "count", Json([1, 2, 3, 4]))
    prompter = TokenPrompter("a", spec, template := ChatTemplate(Bytes()), ())
    job = SimpleNamespace(spec=spec, examples=[Example(memory=task)])
    teacher = AnswerTeacher(job, None, prompter, None, random.Random(0))
    teacher.sample = lambda tasks: [(one, template.completion(sample)) for one in tasks]
    teacher.score = lambda samples: [
        Target(None, SimpleNamespace(likelihood=tokens == prompter.completion(task)))
        for _, tokens in samples
    ]
    assert len(teacher.corrections([task] * 400)) == 400 * corrected
    assert teacher.counts["distilled"] / 400 == pytest.approx(scored, abs=0.05)


@pytest.mark.model
def test_one_adapter_learns_what_hindsight_teaches_and_skips_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("habitd.trainer.pace.FEWEST_STEPS", 20)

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
        recipe=TrainConfig(device=DEVICE, passes=1, distill_share=0.99, learning_rate=1e-3),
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
