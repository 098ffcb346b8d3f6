"""Intervals and tests for shares of right answers."""

import math
import statistics
from collections.abc import Sequence

Z = 1.959964  # 95%, two-sided


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    share, spread = right / total, Z * Z / total
    centre = (share + spread / 2) / (1 + spread)
    radius = Z * math.sqrt((share * (1 - share) + spread / 4) / total) / (1 + spread)
    return max(centre - radius, 0.0), min(centre + radius, 1.0)


def sign_test(fixed: int, broke: int) -> float:
    """The chance of at least this many wins among the disagreements, if neither side is better."""
    trials = fixed + broke
    return float(sum(math.comb(trials, wins) for wins in range(fixed, trials + 1)) / 2**trials)


def mean_test(gains: Sequence[float]) -> float:
    """The chance of so high a mean, if the true one is 0. It takes a few dozen gains to hold."""
    if len(gains) < 20 or not all(map(math.isfinite, gains)) or not any(gains):
        return 1.0
    error = max(statistics.stdev(gains) / math.sqrt(len(gains)), 1e-12)
    return statistics.NormalDist(0, error).cdf(-statistics.fmean(gains))


def paired_interval(fixed: int, broke: int, total: int) -> tuple[float, float]:
    """An interval for (fixed - broke) / total, adding half a row to each cell (Agresti-Min)."""
    rows, gain = total + 2, (fixed - broke) / (total + 2)
    radius = Z * math.sqrt(((fixed + broke + 1) / rows - gain * gain) / rows)
    return gain - radius, gain + radius
