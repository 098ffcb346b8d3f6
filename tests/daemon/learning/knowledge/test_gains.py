from statistics import fmean

import pytest

from habitd.daemon.agent.routes import Outcome
from habitd.daemon.evaluation.evaluator import Trial
from habitd.daemon.learning.knowledge.rounds import ReplayResults, Replays, common_gain
from habitd.store.events import Noted
from habitd.store.experience import Memory
from habitd.store.notes import Note
from habitd.store.outputs import Text


@pytest.mark.parametrize(
    ("gains", "common"),
    [
        ([1, 1, 0], 1 / 3),
        ([1, 0, 0], 0),
        ([1, 1, -1], -1 / 3),
        ([0.4, 0.4, 0.4], 0.4),
        ([-1, -1, 0], -1),
    ],
)
def test_common_gain(gains, common):
    assert common_gain(gains) == pytest.approx(common)


def replay_results(*gains):
    """A note for each view, all from task 0. A task with any loss was right before."""
    fields = {"agent": "a", "level": "tip", "author": "agent", "cue": "", "task": "0"}
    notes = [Note(view, Noted(text="x" * (view + 1), **fields)) for view in range(3)]
    replays = [
        Replays(
            Memory(task, str(task), "", Text("")),
            Trial(Outcome(), before := float(-1 in row)),
            [Trial(Outcome(picked=(n.id,)), before + g) for n, g in zip(notes, row, strict=True)],
        )
        for task, row in enumerate(gains)
    ]
    return ReplayResults([[note] for note in notes], replays)


def ids(helpful):
    return [(task.task, [note.id for note in notes]) for task, notes in helpful]


def test_one_lucky_view_is_evidence_for_the_mean_and_not_for_common_gain():
    found = replay_results([1, 0, 0], [0, 1, 1])
    assert ids(found.helpful()) == [("1", ["m1", "m2"])]
    assert ids(found.helpful(fmean)) == [("1", ["m1", "m2"]), ("0", ["m0"])]


def test_a_note_is_ranked_by_what_it_does_for_other_tasks():
    assert ids(replay_results([1, 1, 1], [0, 0, 1], [-1, 0, 0]).helpful()) == [("0", ["m2", "m1"])]


def test_noise_is_scored_on_the_negated_gains():
    assert [note.id for note in replay_results([-1, -1, 0]).noisy()] == ["m0", "m1"]
    assert replay_results([-1, 0, 0]).noisy() == []  # though its common gain is below zero
