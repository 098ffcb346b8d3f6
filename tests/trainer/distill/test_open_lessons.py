import math
import time
from types import SimpleNamespace

import pytest
import torch

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import Example, OpenTask, TrainConfig, TrainingJob
from habitd.daemon.models import download
from habitd.daemon.models.base import LogitBias
from habitd.daemon.models.teacher import teacher_files
from habitd.daemon.models.template import ChatTemplate
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.trainer.distill.open_lessons import clusters
from habitd.trainer.distill.open_teacher import voted
from habitd.trainer.loop import train
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.tokens import TokenPrompter
from habitd.trainer.run import load
from tests.support.devices import DEVICE
from tests.support.scripted import Bytes
from tests.support.tiny import GRANITE, SMALL_MODEL

NORTH, SOUTH, WEST = LABELS = ("north", "south", "west")
EXAMPLE = Example(memory=Memory(1, "1", "apple", Text(NORTH)))


def open_task(input, source="unanswered", nearest="1", **known):
    return OpenTask(task=input, input=input, source=source, nearest=nearest, **known)


def test_the_vote_moves_only_the_tokens_that_continue_its_opening():
    request = SimpleNamespace(biases=[LogitBias(opening=(1, 0), bonus=math.log(3))], banned=())
    even_AV = torch.full((2, 2), math.log(0.5))
    assert voted(even_AV, request, (1, 1)).exp()[:, 0].tolist() == pytest.approx([0.25, 0.75])
    assert voted(even_AV, request, (0, 1)).exp()[:, 0].tolist() == pytest.approx([0.25, 0.5])


def test_a_ban_holds_only_after_its_own_opening():
    request, even_AV = SimpleNamespace(biases=(), banned=[(1, 0)]), torch.zeros(2, 2)
    assert voted(even_AV, request, (1, 1)).exp()[:, 0].tolist() == pytest.approx([0.5, 0])
    assert voted(even_AV, request, (0, 1)).exp()[:, 0].tolist() == pytest.approx([0.5, 0.5])


def test_tasks_share_their_nearest_example_where_it_fits():
    prompter = TokenPrompter("a", AgentSpec(max_prompt_tokens=200), ChatTemplate(Bytes()))
    long = Example(memory=Memory(2, "2", "pear", Text("far " * 60)))
    tasks = [
        open_task("a"),
        open_task("b", nearest="2"),
        open_task("c"),
        open_task("d", nearest="9"),
    ]
    found = clusters(SimpleNamespace(examples=[EXAMPLE, long], open_tasks=tasks), prompter)
    assert [[task.input for task in one.tasks] for one in found] == [["a", "c"], ["b"], ["d"]]
    assert [one.shown for one in found] == [(EXAMPLE.memory,), (), ()]


@pytest.mark.model
@pytest.mark.parametrize("teacher", ["", SMALL_MODEL])
def test_the_student_learns_what_only_its_teacher_was_told(tmp_path, monkeypatch, teacher):
    monkeypatch.setattr("habitd.trainer.pace.FEWEST_STEPS", 2)
    monkeypatch.setattr("habitd.trainer.loop.OPEN_PASSES", 8)
    tasks = (
        open_task("hammer", "comments", choice=SOUTH),
        open_task("violin", biases=[(WEST, 60, True)]),
        open_task("salmon", "rewards", rejected=(Text(NORTH), Text(WEST))),
        open_task("chair", "rewards", rejected=tuple(map(Text, LABELS))),
    )
    job = TrainingJob(
        agent="a",
        spec=AgentSpec(output="label", labels=LABELS),
        recipe=TrainConfig(device=DEVICE, learning_rate=2e-3, teacher=teacher),
        base=download.weights(SMALL_MODEL),
        gguf=download.quantized(SMALL_MODEL),
        parent=None,
        examples=(EXAMPLE,),
        open_tasks=tasks,
        threads=torch.get_num_threads(),
    )
    student, prompter = load(job)
    report = train(job, student, prompter, tmp_path, 900, lambda _: None, time.monotonic)

    def likeliest(input):
        prompt = prompter.encode(input, [EXAMPLE.memory])
        paths = [TokenPath(prompt, prompter.template.completion(label)) for label in LABELS]
        return LABELS[torch.stack(student.likelihoods([paths])).argmax()]

    assert [*map(likeliest, ("hammer", "violin", "salmon"))] == [SOUTH, WEST, SOUTH]
    taught = report.open_tasks
    assert (taught.comments, taught.rewards, taught.unanswered) == (1, 1, 1)
    assert taught.sampled >= taught.distilled > 0
    assert "taught outright" in report.abilities["use"].skipped


@pytest.mark.model
def test_a_teacher_with_another_vocabulary_is_refused():
    with pytest.raises(HabitError, match=r"train\.teacher.*another vocabulary"):
        teacher_files(GRANITE, download.weights(SMALL_MODEL))
