"""habitd's leads over the best peers, and the headline figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean, median
from typing import Any

import numpy as np

from common.harness import gain
from scoreboard.cells import FULL, MOST, OURS, REFERENCE, USUAL, Cell, encoder_peer, is_long
from scoreboard.results import Result

RESAMPLES = 5000

Interval = tuple[float, float, float]  # a value, and its 95% bounds


@dataclass(frozen=True)
class Row:
    """One stream at one size."""

    agent: str
    size: str
    examples: int
    results: Mapping[str, Result | None]  # by contestant; None if it is missing
    taggable: bool = False  # labels, calls or flat JSON
    long: bool = False

    @property
    def ours(self) -> Result | None:
        return self.results[OURS]

    @property
    def peers(self) -> dict[str, Result | None]:
        return {name: one for name, one in self.results.items() if name not in (OURS, REFERENCE)}

    @property
    def complete(self) -> bool:
        return bool(self.ours and all(self.peers.values()))

    @property
    def pair(self) -> tuple[list[float], list[float]] | None:
        """habitd's scores, and those of the best peer that has any."""
        best = max(filter(None, self.peers.values()), key=lambda one: one.score, default=None)
        return (self.ours.scores, best.scores) if self.ours and best else None

    @property
    def lead(self) -> Interval | None:
        if not (pair := self.pair):
            return None
        graded = {*pair[0], *pair[1]} - {0, 1}
        return bootstrap([pair]) if graded else tuple(gain("lead", *pair).values())


def rows(cells: Sequence[Cell], results: Mapping[str, Result]) -> list[Row]:
    grouped = groupby(cells, lambda cell: (cell.stream, cell.size, cell.examples))
    return [
        Row(
            stream.agent,
            size,
            examples,
            {cell.contestant: results.get(cell.name) for cell in some},
            taggable=bool(encoder_peer(stream)),
            long=is_long(stream),
        )
        for (stream, size, examples), some in grouped
    ]


def bootstrap(pairs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Interval:
    """The mean over streams of the mean paired difference. Each stream's rows are resampled."""
    rng, gains = np.random.default_rng(0), [np.subtract(*pair) for pair in pairs]
    means_SR = [rng.choice(one_N, (RESAMPLES, len(one_N))).mean(axis=1) for one_N in gains]
    low, high = np.quantile(np.mean(means_SR, axis=0), (0.025, 0.975)).tolist()
    return fmean(one_N.mean() for one_N in gains), low, high


def headlines(rows: Sequence[Row]) -> tuple[dict[str, float], list[str]]:
    """The figures that can be computed, and the names of all that lack some of their cells."""
    figures, incomplete = {}, []
    usual, compared = [r for r in rows if r.size == USUAL], [r for r in rows if r.peers]

    if pairs := [row.pair for row in usual if row.pair]:
        figures |= _bounded("mean_lead", bootstrap(pairs))
    if leads := [lead for row in compared if (lead := row.lead)]:
        figures |= _bounded("worst_lead", min(leads))
    for name, some in (("mean_lead", usual), ("worst_lead", compared)):
        incomplete += [name] * (not all(row.complete for row in some))

    for row in rows:
        if name := {MOST: row.agent, FULL: f"{row.agent}_full"}.get(row.size):
            figures |= {name: row.ours.score} if row.ours else {}
            incomplete += [name] * (not row.ours)

    for name, long in (("p50_ms", False), ("p50_ms_long", True)):
        timed = [row.ours for row in usual if row.taggable and row.long == long]
        figures |= {name: median(one.p50_ms for one in timed if one)} if any(timed) else {}
        incomplete += [name] * (not all(timed))
    return figures, incomplete


def named(rows: Sequence[Row]) -> dict[str, Any]:
    """The headlines, each cell's score as AGENT_SIZE_CONTESTANT, and what is missing or late."""
    (figures, incomplete), missing, overran = headlines(rows), [], []
    for row in rows:
        for contestant, result in row.results.items():
            name = f"{row.agent}_{row.size}_{contestant}"
            figures |= {name: result.score} if result else {}
            missing += [name] * (not result)
            overran += [name] * bool(result and result.overran)
        if lead := row.lead:
            figures |= _bounded(f"{row.agent}_{row.size}_lead", lead)
    rounded = {name: round(value, 4) for name, value in figures.items()}
    return rounded | {"incomplete": incomplete, "missing": missing, "overran": overran}


def _bounded(name: str, interval: Interval) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))
