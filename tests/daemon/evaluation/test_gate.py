import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.routes import Outcome
from habitd.daemon.background import Deadline
from habitd.daemon.evaluation.comparison import compare
from habitd.daemon.evaluation.evaluator import Trial
from habitd.daemon.evaluation.gate import MOST_TESTED, Evidence, decide
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.models.base import Usage


def counted(held_out, tested, fixed=0, broke=0, **more):
    return Evidence(held_out, [1] * fixed + [-1] * broke + [0] * (tested - fixed - broke), **more)


@pytest.mark.parametrize(
    ("tested", "fixed", "broke", "more", "promoted", "final"),
    [
        (100, 7, 0, {}, True, True),
        (100, 4, 0, {}, True, False),
        (86, 9, 3, {}, True, False),
        (100, 12, 11, {}, False, False),
        (100, 0, 6, {}, False, True),
        (100, 3, 3, {"tokens": 70}, True, False),
        (100, 2, 3, {"tokens": 70}, False, False),
        (2, 0, 0, {"likelihood_lead": 0.3}, True, False),
        (2, 0, 0, {"likelihood_lead": -0.3}, False, False),
        (200, 10, 14, {"likelihood_lead": 60}, False, False),
        (30, 0, 0, {"leads_alone": True}, True, False),
        (30, 0, 1, {"leads_alone": True}, False, False),
        (400, 30, 20, {}, True, True),
        (400, 20, 20, {}, False, True),
        (0, 0, 0, {}, False, False),
        (0, 0, 0, {"one_sided": True}, True, False),
        (0, 0, 0, {"one_sided": True, "kept": [True] * 2 + [False] * 6}, False, True),
    ],
)
def test_what_serves_and_whether_its_test_has_ended(tested, fixed, broke, more, promoted, final):
    decision = decide(
        counted(tested, tested, fixed, broke, **{"tokens": 100} | more, incumbent_tokens=100)
    )
    assert (decision.promoted, decision.final) == (promoted, final)


def test_it_stops_once_the_remaining_tasks_cannot_give_a_tie():
    assert counted(held_out=21, tested=20, fixed=1, broke=3).hopeless
    assert not counted(held_out=22, tested=20, fixed=1, broke=3).hopeless
    assert not Evidence(22, [0.1, -0.1, -0.1, -0.1] + [0] * 16).hopeless


def test_graded_scores_count_by_their_size():
    many_small_wins = decide(Evidence(60, [0.01] * 40 + [-0.3] * 20))
    assert not many_small_wins.promoted and "a mean gain of -0.093" in many_small_wins.reason
    few_large_wins = decide(Evidence(60, [0.3] * 20 + [-0.01] * 40))
    assert few_large_wins.promoted and "a mean gain of +0.093" in few_large_wins.reason


def test_quests_do_not_outvote_the_owners_tasks():
    counts = {"held_out": 60, "tested": 60, "fixed": 30, "broke": 8}
    assert decide(counted(**counts)).promoted
    assert not decide(counted(**counts, owners_lead=-8)).promoted


@pytest.mark.parametrize(
    ("gains", "weights", "least", "most"),
    [
        ([1, -1, 0], [16, 16, 68], 0.005, 0.05),
        ([0.1, -0.9], [9, 1], 0, 0.05),  # a mean of 0, though nine in ten are wins
        ([1, -1, 0], [20, 5, 75], 0.99, 1),
    ],
)
def test_how_often_a_gain_is_ever_proved_with_a_look_after_every_ten(gains, weights, least, most):
    rng, runs = random.Random(0), 500
    drawn = (rng.choices(gains, weights, k=MOST_TESTED) for _ in range(runs))
    looks = range(10, MOST_TESTED + 1, 10)
    proved = sum(any(Evidence(n, one[:n]).proved for n in looks) for one in drawn)
    assert least <= proved / runs <= most


class Ties:
    """Held-out tasks on which all deployments tie. It records each one's encoder threshold."""

    def __init__(self, held_out):
        self.tasks = [SimpleNamespace(seq=seq + 1, upstream=False) for seq in range(held_out)]
        self.thresholds = {}

    async def run(self, deployment, tasks):
        if deployment.gguf == "ours":
            self.thresholds |= {task.seq: deployment.encoder_threshold for task in tasks}
        return [Trial(Outcome(usage=Usage(100)), 1) for _ in tasks]


OURS, THEIRS = Deployment(gguf="ours", encoder_threshold=0), Deployment(gguf="theirs")


async def test_no_task_judges_a_threshold_that_it_helped_to_set():
    async def tune(deployment, tasks):
        return replace(deployment, encoder_threshold=max(task.seq for task in tasks))

    await compare(EvalSuite(ties := Ties(70), None), OURS, THEIRS, tune=tune)
    assert {*ties.thresholds.values()} == {0, 8, 16, 32, 56}
    assert all(last_fitted < seq for seq, last_fitted in ties.thresholds.items())


async def test_past_the_deadline_only_a_few_tasks_are_tested():
    evidence = await compare(EvalSuite(Ties(70), None), OURS, THEIRS, deadline=Deadline(0))
    assert (evidence.tested, evidence.held_out, decide(evidence).final) == (16, 70, False)


@pytest.mark.parametrize(
    "earlier", [counted(90, 90, fixed=23, broke=35), counted(30, 30, fixed=20, owners_lead=-1)]
)
async def test_a_later_look_at_an_open_test_always_adds_to_it(earlier):
    tested = earlier.tested
    assert not decide(earlier).final
    await compare(EvalSuite(Ties(10), None), OURS, THEIRS, evidence=earlier)
    assert earlier.tested == tested + 10
