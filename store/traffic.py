"""Queries on the views about requests that went upstream, or were answered in its place."""

import sqlite3
from dataclasses import astuple, dataclass
from operator import add
from typing import Any


@dataclass(frozen=True)
class Totals:
    requests: int = 0
    tokens: int = 0
    seconds: float = 0.0
    cost: float = 0.0

    def plus(self, *more: Any) -> "Totals":
        return Totals(*map(add, astuple(self), more))


class Traffic:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._summed: dict[tuple[str, int], tuple[int, dict[str, Totals]]] = {}

    def by_way(self, agent: str) -> dict[str, Totals]:
        """Reads only the rows that are new since the last call. Only a rename changes old ones."""
        query = (
            "SELECT way, max(seq), count(*), sum(prompt_tokens + output_tokens), sum(seconds),"
            " sum(cost) FROM traffic WHERE agent = ? AND seq > ? GROUP BY way"
        )
        [renames] = self._db.execute("SELECT count(*) FROM renames").fetchone()
        last, totals = self._summed.get((agent, renames), (0, {}))
        for way, seq, *sums in self._db.execute(query, (agent, last)).fetchall():
            last, totals = max(last, seq), totals | {way: totals.get(way, Totals()).plus(*sums)}
        self._summed[agent, renames] = last, totals
        return totals

    def recent_ways(self, agent: str, most: int) -> list[str]:
        query = "SELECT way FROM traffic WHERE agent = ? ORDER BY seq DESC LIMIT ?"
        return [way for (way,) in self._db.execute(query, (agent, most))]

    def spent(self, upstream: str, since: float) -> tuple[int, float]:
        """The requests to this upstream since that time, and their cost."""
        query = (
            "SELECT count(*), total(cost) FROM traffic"
            " WHERE upstream = ? AND at >= ? AND way IN ('upstream', 'audit')"
        )
        requests, cost = self._db.execute(query, (upstream, since)).fetchone()
        return requests, cost

    def first_prompt(self, agent: str) -> str | None:
        query = "SELECT prompt FROM traffic WHERE agent = ? AND prompt != '' ORDER BY seq LIMIT 1"
        return next((prompt for (prompt,) in self._db.execute(query, (agent,))), None)

    def comparisons(self, agent: str, setup: str) -> list[tuple[float, float, float, bool]]:
        """Score, loss, weight and whether it was an audit, the oldest first."""
        query = (
            "SELECT score, loss, weight, audit FROM comparisons"
            " WHERE agent = ? AND setup = ? ORDER BY seq"
        )
        return [*map(tuple, self._db.execute(query, (agent, setup)))]

    def audited_losses(self, agent: str, most: int) -> list[float]:
        query = "SELECT loss FROM comparisons WHERE +agent = ? AND audit ORDER BY seq DESC LIMIT ?"
        return [loss for (loss,) in self._db.execute(query, (agent, most))]
