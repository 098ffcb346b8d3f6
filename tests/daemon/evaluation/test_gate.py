import random
from types import SimpleNamespace

import pytest

from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.routes import Outcome
from habitd.daemon.evaluation.evaluator import Trial
from habitd.daemon.evaluation.gate import Evidence, compare, decide
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.models.base import Usage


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
    decision = decide(Evidence(held_out, held_out, fixed, broke, tokens, incumbent_tokens=100))
    assert (decision.promoted, decision.provisional) == (promoted, provisional)


def test_it_stops_early_only_on_overwhelming_evidence():
    assert not Evidence(held_out=150, tested=20, fixed=9).settled
    assert Evidence(held_out=150, tested=20, fixed=10).settled
    assert Evidence(held_out=150, tested=20, broke=10).settled


def test_quests_do_not_outvote_the_owners_tasks():
    counts = {"held_out": 60, "tested": 60, "fixed": 30, "broke": 8}
    assert decide(Evidence(**counts)).promoted
    assert not decide(Evidence(**counts, owners_lead=-8)).promoted


class EqualModels:
    """Held-out tasks that every deployment gets right four times in five, independently."""

    def __init__(self, held_out, our_tokens):
        self.tasks = [SimpleNamespace(seq=seq) for seq in range(held_out)]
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
