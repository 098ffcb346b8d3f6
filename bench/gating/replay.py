"""Replays a gate on draws from a candidate's scored rows: first held-out tasks, then live ones."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from common.lab import Row
from habitd.daemon.agent.routes import Outcome
from habitd.daemon.evaluation.evaluator import ENOUGH, Trial
from habitd.daemon.evaluation.gate import Evidence, decide
from habitd.daemon.learning.jobs import RETEST_AFTER
from habitd.daemon.models.base import Usage
from habitd.daemon.stats import sign_flip_test
from habitd.store.experience import HELD_OUT_SHARE

HARMFUL = -0.03
RESAMPLES = 2000

Pair = tuple[Trial, Trial]
Gate = Callable[[Sequence[Pair], Sequence[Pair]], bool]
"""From held-out and live tasks, to whether the candidate serves after the last of them."""


def ours(held_out: Sequence[Pair], live: Sequence[Pair]) -> bool:
    evidence = Evidence(0)
    later = (live[start : start + RETEST_AFTER] for start in range(0, len(live), RETEST_AFTER))
    for look in (held_out, *later):
        for pair in look:
            evidence.add_pair(0, *pair)
        if (decision := decide(evidence)).final:
            break
    return decision.promoted


def metric_alone(held_out: Sequence[Pair], live: Sequence[Pair]) -> bool:
    def blind(pairs: Sequence[Pair]) -> list[Pair]:
        return [(replace(new, log_likelihood=None), old) for new, old in pairs]

    return ours(blind(held_out), blind(live))


def held_out_alone(held_out: Sequence[Pair], live: Sequence[Pair]) -> bool:
    """A sign test, or any lead on few tasks. A lead is tested again with new held-out tasks."""
    for tasks in (held_out, [*held_out, *live[: round(HELD_OUT_SHARE * len(live))]]):
        gains = [new.score - old.score for new, old in tasks]
        if sign_flip_test(gains) < 0.05:
            return True
        if len(gains) >= ENOUGH or sum(gains) <= 0:
            return False
    return True


def gain(candidate: Row) -> float:
    return fmean(new.score - old.score for new, old in _pairs(candidate))


def served(candidate: Row, gate: Gate, live: int, draws: int) -> float:
    """The share of draws after which it serves. Each gate gets the same draws."""
    pairs, rng, held_out = _pairs(candidate), random.Random(0), candidate["held_out"]
    drawn = (rng.choices(pairs, k=held_out + live) for _ in range(draws))
    return fmean(gate(tasks[:held_out], tasks[held_out:]) for tasks in drawn)


def captured(name: str, gains: Sequence[float], kept: Sequence[float]) -> dict[str, float]:
    """The kept gain as a share of the best choices', with a bootstrap interval over candidates."""
    kept_C, best_C = np.multiply(gains, kept), np.maximum(gains, 0)
    if not best_C.any():
        return {}
    drawn_RC = np.random.default_rng(0).integers(len(gains), size=(RESAMPLES, len(gains)))
    drawn_RC = drawn_RC[best_C[drawn_RC].any(axis=1)]
    shares_R = kept_C[drawn_RC].sum(axis=1) / best_C[drawn_RC].sum(axis=1)
    low, high = np.quantile(shares_R, [0.025, 0.975])
    return {name: kept_C.sum() / best_C.sum(), f"{name}_low": low, f"{name}_high": high}


def _pairs(candidate: Row) -> list[Pair]:
    def trial(score: float, log_likelihood: float | None, tokens: int) -> Trial:
        return Trial(Outcome(usage=Usage(tokens)), score, (), log_likelihood)

    rows = zip(candidate["new"], candidate["old"], strict=True)
    return [(trial(*new), trial(*old)) for new, old in rows]
