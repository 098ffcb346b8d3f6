"""Queries on the views about the slow loop: its results, and the work that is due."""

import json
import sqlite3
from dataclasses import dataclass
from typing import Literal

from habitd.store.adapters import Adapter
from habitd.store.events import (
    ConfidenceFitted,
    Evolved,
    JobExported,
    Judged,
    Part,
    Retriever,
    Staged,
    ThresholdsFitted,
    Trained,
)
from habitd.store.renames import OWNER

REAL = "invention IS NULL"
IS_ENCODER = "id GLOB 'e*'"  # of a row of `adapters`
KEPT = 3  # adapters, and encoders: the one in service, and those that rollbacks can return to


@dataclass(frozen=True)
class Backlog:
    """The graded tasks that no finished cycle has seen."""

    graded: int
    since: float  # when the last cycle finished; if none has, the time of the first event
    failures: int = 0  # of cycles since then
    failed_at: float = 0.0
    earlier: int = 0  # graded tasks that one has seen
    owed: bool = False  # the agent lost its adapter to an erasure, a rename or a new base model


class Cycles:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def adapters(self, agent: str) -> list[Adapter]:
        """Adapters and encoders, the oldest first."""
        rows = self._db.execute("SELECT * FROM adapters WHERE agent = ? ORDER BY seq", (agent,))
        return [
            Adapter(
                at=row["at"],
                state=row["state"],
                trained=Trained.model_validate_json(row["trained"]),
                verdict=row["verdict"] and Judged.model_validate_json(row["verdict"]),
            )
            for row in rows
        ]

    def promoted(self, agent: str, part: Part = "adapter") -> list[tuple[str, str, str]]:
        """Id, SHA-256 and base of each adapter or encoder that is still promoted, newest first."""
        query = (
            "SELECT id, sha256, base FROM adapters"
            f" WHERE agent = ? AND ({IS_ENCODER}) = ? AND state = 'promoted' ORDER BY seq DESC"
        )
        return [
            (id, sha256, base)
            for id, sha256, base in self._db.execute(query, (agent, part == "encoder"))
        ]

    def prunable(self, agent: str) -> list[str]:
        """The adapters and encoders whose files may be gone. One that is listed stays so.

        An encoder is once `KEPT` later ones have been served, and an adapter once so many later
        ones have been trained for its base model.
        """
        query = (
            f"SELECT id FROM (SELECT id, sum(NOT {IS_ENCODER} OR state != 'refused') OVER"
            f" (PARTITION BY iif({IS_ENCODER}, '', base) ORDER BY seq DESC) AS place"
            " FROM adapters WHERE agent = ?) WHERE place > ?"
        )
        return [id for (id,) in self._db.execute(query, (agent, KEPT))]

    def is_split(self, agent: str, adapter: str) -> bool:
        query = (
            "SELECT json_extract(verdict, '$.open_test.split_since') FROM adapters"
            " WHERE agent = ? AND id = ?"
        )
        return self._db.execute(query, (agent, adapter)).fetchone()[0] is not None

    def encoder(self, agent: str, id: str) -> tuple[Judged, int, float, str]:
        """A promoted encoder's verdict, `saw`, `held_out_below` and `form`."""
        query = (
            "SELECT verdict, json_extract(trained, '$.saw', '$.held_out_below', '$.form')"
            " FROM adapters WHERE agent = ? AND id = ?"
        )
        verdict, facts = self._db.execute(query, (agent, id)).fetchone()
        saw, held_out_below, form = json.loads(facts)
        return Judged.model_validate_json(verdict), saw, held_out_below, form

    def retrievers(self, agent: str) -> list[tuple[str, Retriever]]:
        """Adapter id and retriever, newest first. A refused adapter's retriever is included."""
        query = (
            "SELECT id, retriever FROM adapters WHERE agent = ? AND retriever IS NOT NULL"
            " AND state NOT IN ('rolled back', 'erased') ORDER BY seq DESC"
        )
        rows = self._db.execute(query, (agent,))
        return [(id, Retriever.model_validate_json(body)) for id, body in rows]

    def exported_job(self, agent: str, job: str) -> JobExported | None:
        rows = self._db.execute(
            "SELECT event FROM shipments WHERE agent = ? AND job = ?", (agent, job)
        )
        return next((JobExported.model_validate_json(event) for (event,) in rows), None)

    def thresholds(self, agent: str, setup: str, adapter: str | None) -> ThresholdsFitted | None:
        body = self._last_measured("calibrated FROM calibrations", agent, setup, adapter)
        return ThresholdsFitted.model_validate_json(body) if body else None

    def confidence(self, agent: str, setup: str, adapter: str | None) -> ConfidenceFitted | None:
        body = self._last_measured("event FROM gauges", agent, setup, adapter)
        return ConfidenceFitted.model_validate_json(body) if body else None

    def outcomes(self, agent: str) -> dict[str, int]:
        """How many adapters are in each state, and how many cycles `failed`."""
        query = (
            f"SELECT state, count(*) FROM adapters WHERE agent = :a AND NOT {IS_ENCODER}"
            " GROUP BY state"
            " UNION ALL SELECT 'failed', count(error) FROM cycles WHERE agent = :a"
        )
        return dict(map(tuple, self._db.execute(query, {"a": agent})))

    def backlog(self, agent: str, base: str | None = None) -> Backlog:
        last = "SELECT saw, at FROM cycles WHERE agent = ? AND error IS NULL ORDER BY seq DESC"
        first = f"SELECT 0, at FROM events WHERE {OWNER} = ? ORDER BY seq LIMIT 1"
        start = self._db.execute(f"{last} LIMIT 1", (agent,)).fetchone()
        seq, at = start or self._db.execute(first, (agent,)).fetchone() or (0, 0.0)
        query = f"SELECT count(*) FROM tasks WHERE agent = ? AND graded_seq > ? AND {REAL}"
        [graded] = self._db.execute(query, (agent, seq)).fetchone()
        query = (
            "SELECT count(*), coalesce(max(at), 0) FROM cycles"
            " WHERE agent = ? AND error IS NOT NULL AND seq > ?"
        )
        failures, failed_at = self._db.execute(query, (agent, seq)).fetchone()
        query = (
            "SELECT 1 FROM erasures WHERE agent = ?1 AND retrain AND seq > ?2"
            " UNION ALL SELECT 1 FROM renames WHERE agent = ?1 AND retrain AND seq > ?2"
        )
        erased = self._db.execute(query, (agent, seq)).fetchone()
        query = "SELECT 1 FROM cycles WHERE agent = ? AND base = ? AND error IS NULL"
        rebased = (
            base and self.promoted(agent) and not self._db.execute(query, (agent, base)).fetchone()
        )
        query = f"SELECT count(*) FROM tasks WHERE agent = ? AND graded_seq <= ? AND {REAL}"
        [earlier] = self._db.execute(query, (agent, seq)).fetchone()
        return Backlog(graded, at, failures, failed_at, earlier, owed=bool(erased or rebased))

    def last_run(self, agent: str, kind: Literal["practice", "evolution"]) -> float:
        query = "SELECT coalesce(max(at), 0) FROM sittings WHERE agent = ? AND kind = ?"
        return float(self._db.execute(query, (agent, kind)).fetchone()[0])

    def last_cycle(self, agent: str) -> int:
        query = "SELECT coalesce(max(seq), 0) FROM cycles WHERE agent = ? AND error IS NULL"
        return int(self._db.execute(query, (agent,)).fetchone()[0])

    def rounds(self, agent: str, weights: str) -> list[Evolved]:
        query = "SELECT event FROM rounds WHERE agent = ? AND weights = ? ORDER BY seq"
        return [
            Evolved.model_validate_json(e) for (e,) in self._db.execute(query, (agent, weights))
        ]

    def stages(self, agent: str) -> list[Staged]:
        """The stages of a cycle that was interrupted, failed, or is under way."""
        query = "SELECT event FROM stages WHERE agent = ? ORDER BY seq"
        return [Staged.model_validate_json(e) for (e,) in self._db.execute(query, (agent,))]

    def _last_measured(self, what: str, agent: str, setup: str, adapter: str | None) -> str | None:
        query = f"SELECT {what} WHERE agent = ? AND setup = ? AND adapter IS ? ORDER BY seq DESC"
        row = self._db.execute(f"{query} LIMIT 1", (agent, setup, adapter)).fetchone()
        return row[0] if row else None
