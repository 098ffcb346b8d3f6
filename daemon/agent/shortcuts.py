"""When a task can be spared the model, or the model its memories."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from habitd.store.events import Calibrated
from habitd.store.experience import Memory

FEWEST = 10  # held-out tasks that a shortcut must have been seen to serve


def covers(shortcuts: Calibrated, shown: Iterable[Memory]) -> bool:
    """Not if a memory is newer than the calibration: a correction must count at once."""
    return all(memory.since <= shortcuts.saw for memory in shown)


def unlearnt(shortcuts: Calibrated, shown: Sequence[Memory]) -> list[Memory]:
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
