"""When a task can be spared the model, or the model its memories."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from habitd.store.events import Calibrated
from habitd.store.experience import Memory

FEWEST = 10  # held-out tasks that a shortcut must have been seen to serve
SETBACK = 2  # net tasks lost, at which the search for a lower threshold ends


def covers(shortcuts: Calibrated, shown: Iterable[Memory]) -> bool:
    """Not if a memory is newer than the calibration: a correction must count at once."""
    return all(memory.since <= shortcuts.saw for memory in shown)


def unlearnt(shortcuts: Calibrated, shown: Sequence[Memory]) -> list[Memory]:
    """What even a brief prompt shows: the nearest memory, if the adapter never trained on it."""
    return [memory for memory in shown[-1:] if memory.draw < shortcuts.held_out_below]


def lossless_threshold(trials: Iterable[tuple[float, int]]) -> float | None:
    """The lowest score from which a shortcut fixed as many tasks as it broke.

    A trial is a score, and +1, 0 or -1 against the full path. The search runs down from the
    highest score and gives up at a setback, so that luck further down cannot hide a loss.
    """
    threshold, net, served = None, 0, 0
    for score, tied in groupby(sorted(trials, reverse=True), key=lambda trial: trial[0]):
        gains = [gain for _, gain in tied]
        net, served = net + sum(gains), served + len(gains)
        if net <= -SETBACK:
            break
        if net >= 0 and served >= FEWEST:
            threshold = score
    return threshold
