"""The chance that an answer is right: a logistic regression on a few signs of it."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from habitd.daemon.agent.generate import Outcome
from habitd.daemon.memory.recall import Recall, similarity_weights
from habitd.daemon.outputs.base import OutputFormat
from habitd.store.events import ConfidenceFitted, ThresholdsFitted
from habitd.store.experience import Memory

RIDGE = 0.5  # keeps a few dozen tasks, or ones that were all right, from making it certain
NEWTON_STEPS = 25
FEATURES = 7

FEWEST = 10  # held-out tasks that a shortcut must have been seen to serve


def features(format: OutputFormat, recall: Recall, outcome: Outcome) -> list[float]:
    """The route's own score; and the vote, nearness and lead of the neighbours that agree."""
    score, by_model = (
        min(max(outcome.confidence, 1e-3), 1 - 1e-3),
        outcome.route in ("full", "brief"),
    )
    own = [math.log(score / (1 - score)) / 4, 0, 0] if by_model else [0, 1, score]
    if not recall.neighbours:
        return [1, *own, 0, 0, 0]
    choice = format.choice(outcome.output)
    agrees_N = np.array([format.choice(one.answer) == choice for one in recall.neighbours])
    vote = np.asarray(similarity_weights(recall.similarity_N))[agrees_N].sum()
    ours, theirs = (recall.similarity_N[side].max(initial=0) for side in (agrees_N, ~agrees_N))
    return [1, *own, 2 * float(vote) - 1, float(ours), 4 * float(np.clip(ours - theirs, -0.3, 0.3))]


def fit(examples: Sequence[Sequence[float]], right: Sequence[bool]) -> tuple[float, ...]:
    signs_NF, right_N = np.array(examples), np.array(right, float)
    weights_F, ridge_FF = np.zeros(signs_NF.shape[1]), RIDGE * np.eye(signs_NF.shape[1])
    for _ in range(NEWTON_STEPS):
        chance_N = 1 / (1 + np.exp(-signs_NF @ weights_F))
        slope_F = signs_NF.T @ (right_N - chance_N) - RIDGE * weights_F
        curve_FF = (signs_NF.T * (chance_N * (1 - chance_N))) @ signs_NF + ridge_FF
        weights_F += np.linalg.solve(curve_FF, slope_F)
    return tuple(weights_F.tolist())


def confidence(
    gauge: ConfidenceFitted | None, format: OutputFormat, recall: Recall, outcome: Outcome
) -> float:
    if not gauge or outcome.error or outcome.route == "remembered":
        return round(outcome.confidence, 4)
    return round(1 / (1 + math.exp(-np.dot(gauge.weights, features(format, recall, outcome)))), 4)


def covers(shortcuts: ThresholdsFitted, shown: Iterable[Memory]) -> bool:
    """Not if a memory is newer than the calibration: a correction must count at once."""
    return all(memory.since <= shortcuts.saw for memory in shown)


def unlearnt(shortcuts: ThresholdsFitted, shown: Sequence[Memory]) -> list[Memory]:
    """What even a brief prompt shows: the nearest memory, if the adapter never trained on it."""
    return [memory for memory in shown[-1:] if memory.draw < shortcuts.held_out_below]


def lossless_threshold(trials: Iterable[tuple[float, int]]) -> float | None:
    """The lowest of the thresholds that get the most tasks right. None is one of the choices.

    A trial is a score, and +1, 0 or -1 against the full path. Merely breaking even would spend
    lucky gains at high scores on real losses at low ones.
    """
    threshold, best, net, served = None, 0, 0, 0
    for score, tied in groupby(sorted(trials, reverse=True), key=lambda trial: trial[0]):
        gains = [gain for _, gain in tied]
        net, served = net + sum(gains), served + len(gains)
        if net >= best and served >= FEWEST:
            threshold, best = score, net
    return threshold
