import random
from types import SimpleNamespace

import pytest

from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.routes import Outcome
from habitd.daemon.evaluation.comparison import compare
from habitd.daemon.evaluation.evaluator import Trial
from habitd.daemon.evaluation.gate import Evidence, decide
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.models.base import Usage


def counted(held_out, tested, fixed=0, broke=0, **more):
    return Evidence(held_out, [1] * fixed + [-1] * broke + [0] * (tested - fixed - broke), **more)


@pytest.mark.parametrize(
    ("held_out", "fixed", "broke", "tokens", "promoted", "provisional"),
    [
        (100, 5, 0, 100, True, False),
        (100, 4, 0, 100, False, False),
        (100, 12, 8, 100, False, False),
        (100, 3, 3, 70, True, False),
        (100, 2, 3, 70, False, False),
        (10, 2, 1, 100, True, True),
        (10, 1, 1, 70, False, False),
        (10, 6, 0, 100, True, False),
        (0, 0, 0, 0, False, False),
    ],
)
def test_what_is_promoted(held_out, fixed, broke, tokens, promoted, provisional):
    decision = decide(
        counted(held_out, held_out, fixed, broke, tokens=tokens, incumbent_tokens=100)
    )
    assert (decision.promoted, decision.provisional) == (promoted, provisional)


def test_it_stops_early_only_on_overwhelming_evidence():
    assert not counted(held_out=150, tested=20, fixed=9).settled
    assert counted(held_out=150, tested=20, fixed=10).settled
    assert counted(held_out=150, tested=20, broke=10).settled


def test_it_stops_once_the_remaining_tasks_cannot_give_a_lead():
    assert counted(held_out=22, tested=20, fixed=1, broke=3).settled
    assert not counted(held_out=23, tested=20, fixed=1, broke=3).settled
    assert not Evidence(22, [0.1, -0.1, -0.1, -0.1] + [0] * 16).settled


def test_graded_scores_count_by_their_size():
    many_small_wins = decide(Evidence(60, [0.01] * 40 + [-0.3] * 20))
    assert not many_small_wins.promoted and "a mean gain of -0.093" in many_small_wins.reason
    few_large_wins = decide(Evidence(60, [0.3] * 20 + [-0.01] * 40))
    assert few_large_wins.promoted and "a mean gain of +0.093" in few_large_wins.reason


def test_quests_do_not_outvote_the_owners_tasks():
    counts = {"held_out": 60, "tested": 60, "fixed": 30, "broke": 8}
    assert decide(counted(**counts)).promoted
    assert not decide(counted(**counts, owners_lead=-8)).promoted


class EqualModels:
    """Held-out tasks that every deployment gets right four times in five, independently."""

    def __init__(self, held_out, our_tokens):
        self.tasks = [SimpleNamespace(seq=seq, upstream=False) for seq in range(held_out)]
        self._rng = random.Random(0)
        self._trials = {
            gguf: [Trial(Outcome(usage=Usage(tokens)), score) for score in (0, 1)]
            for gguf, tokens in [("ours", our_tokens), ("theirs", 100)]
        }

    async def run(self, deployment, tasks):
        return [self._trials[deployment.gguf][self._rng.random() < 0.8] for _ in tasks]


@pytest.mark.parametrize(
    ("held_out", "our_tokens", "provisional", "least", "most"),
    [
        (30, 100, False, 0.005, 0.05),
        (60, 100, False, 0.005, 0.05),
        (150, 100, False, 0.005, 0.05),
        (30, 100, True, 0.35, 0.5),  # with too few tasks any lead serves, until the next test
        (60, 70, False, 0.5, 0.6),  # a cheaper model is meant to win a tie
    ],
)
async def test_how_often_an_equal_model_is_promoted_with_early_stopping(
    held_out, our_tokens, provisional, least, most
):
    suite, runs = EvalSuite(EqualModels(held_out, our_tokens), None), 1000
    ours, theirs = Deployment(gguf="ours"), Deployment(gguf="theirs")
    evidence = [await compare(suite, ours, theirs) for _ in range(runs)]
    assert any(one.tested < held_out for one in evidence)
    decisions = map(decide, evidence)
    rate = sum(one.promoted and one.provisional == provisional for one in decisions) / runs
    assert least <= rate <= most


class GradedModels:
    """Held-out tasks of any difficulty, on which ours scores higher by `gain` on average."""

    def __init__(self, held_out, gain):
        self.tasks = [SimpleNamespace(seq=seq, upstream=False) for seq in range(held_out)]
        self._gain, self._rng = gain, random.Random(0)

    async def run(self, deployment, tasks):
        gain = self._gain * (deployment.gguf == "ours")
        scores = (task.seq % 4 / 10 + self._rng.betavariate(2, 5) / 2 + gain for task in tasks)
        return [Trial(Outcome(usage=Usage(100)), score) for score in scores]


@pytest.mark.parametrize(
    ("held_out", "gain", "runs", "least", "most"),
    [(30, 0, 1000, 0.03, 0.07), (60, 0, 500, 0.02, 0.08), (60, 0.05, 200, 0.9, 1)],
)
async def test_how_often_a_graded_model_is_promoted_with_early_stopping(
    held_out, gain, runs, least, most
):
    suite = EvalSuite(GradedModels(held_out, gain), None)
    ours, theirs = Deployment(gguf="ours"), Deployment(gguf="theirs")
    evidence = [await compare(suite, ours, theirs) for _ in range(runs)]
    assert any(one.tested < held_out for one in evidence)
    rate = sum(one.promoted and not one.provisional for one in map(decide, evidence)) / runs
    assert least <= rate <= most
