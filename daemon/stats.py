"""Intervals and tests for shares of right answers, and for scores from 0 to 1."""

import math
from collections.abc import Sequence

import numpy as np

Z = 1.959964  # 95%, two-sided
STAKES_K = np.array([0.2, 0.35, 0.5, 0.7, 0.9])  # the shares of its wealth that each bettor stakes
STEPS = 1000  # to which the sign-flip test rounds a gain of 1


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    share, spread = right / total, Z * Z / total
    centre = (share + spread / 2) / (1 + spread)
    radius = Z * math.sqrt((share * (1 - share) + spread / 4) / total) / (1 + spread)
    return max(centre - radius, 0.0), min(centre + radius, 1.0)


def mean_interval(scores: Sequence[float]) -> tuple[float, float]:
    """An interval for the mean score. Wilson's if each is 0 or 1.

    Otherwise Agresti and Coull's, whose added 0s and 1s keep a few like scores from seeming sure.
    """
    if {*scores} <= {0, 1}:
        return wilson_interval(int(sum(scores)), len(scores))
    added, total = Z * Z / 2, len(scores) + Z * Z
    centre = (sum(scores) + added) / total
    variance = (sum(score * score for score in scores) + added) / total - centre * centre
    radius = Z * math.sqrt(variance / total)
    return max(centre - radius, 0.0), min(centre + radius, 1.0)


def sign_test(fixed: int, broke: int) -> float:
    """The chance of at least this many wins among the disagreements, if neither side is better."""
    trials = fixed + broke
    return float(sum(math.comb(trials, wins) for wins in range(fixed, trials + 1)) / 2**trials)


def sign_flip_test(gains: Sequence[float]) -> float:
    """The chance of so high a sum of paired gains, if each was as likely to be a loss.

    This is Fisher's permutation test, exact over all signs. On gains of one size, the sign test.
    """
    steps = [step for gain in gains if (step := round(gain * STEPS))]
    if len({*map(abs, steps)}) <= 1:
        return sign_test(wins := sum(step > 0 for step in steps), len(steps) - wins)
    lost = -sum(step for step in steps if step < 0)
    chance_L = np.zeros(lost + 1)  # of each sum of losses, up to the one that was seen
    chance_L[0] = 1
    for size in map(abs, steps):
        chance_L[size:] += chance_L[:-size]
        chance_L /= 2
    return float(chance_L.sum())


def e_value(gains: Sequence[float]) -> float:
    """Evidence that the mean of paired gains, each from -1 to 1, is above 0: testing by betting.

    If it is not, the chance that this ever reaches 1/p as gains are added is at most p (Ville).
    """
    log_wealth_K = np.log1p(np.outer(STAKES_K, gains)).sum(axis=1)
    return float(np.exp(np.minimum(log_wealth_K, 100)).mean())


def paired_interval(fixed: int, broke: int, total: int) -> tuple[float, float]:
    """An interval for (fixed - broke) / total, adding half a row to each cell (Agresti-Min)."""
    rows, gain = total + 2, (fixed - broke) / (total + 2)
    radius = Z * math.sqrt(((fixed + broke + 1) / rows - gain * gain) / rows)
    return gain - radius, gain + radius
