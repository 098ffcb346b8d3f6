"""Questions to the views, over a read-only connection."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from habitd.store import events
from habitd.store.adapters import Adapter
from habitd.store.chain import Head
from habitd.store.events import (
    Answered,
    Calibrated,
    Continued,
    Erased,
    Evolved,
    Framing,
    Gauged,
    Graded,
    Invention,
    Judged,
    Reply,
    Retriever,
    Shipped,
    Staged,
    Step,
    Trained,
)
from habitd.store.experience import Task, input_key

_OPEN = "state != 'done' AND state = ?"  # the first half selects the partial index
_OBSERVED = "events JOIN payloads USING (seq) WHERE kind = 'observation'"
ERASABLE = "kind IN ('task', 'example', 'invention', 'note', 'observation')"
_REAL = "invention IS NULL"


@dataclass(frozen=True)
class Counts:
    tasks: int
    waiting: int
    graded: int
    invented: int  # they count as neither tasks nor graded


@dataclass(frozen=True)
class Backlog:
    """What has been graded that no finished cycle has seen."""

    graded: int
    since: float  # when the last one finished; before the first, when the first task came
    failures: int = 0  # of cycles since then
    failed_at: float = 0.0
    owed: bool = False  # an erasure or another base model has cost it its adapter


@dataclass(frozen=True)
class Sample:
    """What came of a task for which a memory was a candidate."""

    picked: bool
    chance: float  # of being picked
    reward: float
    paired: bool = False
    adapter: str | None = None
    task: str = ""
    draw: float = 1.0
    seq: int = 0


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)


class Reader:
    """Synchronous on purpose: a look-up and the append that it permits need no lock between."""

    def __init__(self, path: Path) -> None:
        self._db = read_only(path)
        self._db.row_factory = sqlite3.Row

    def close(self) -> None:
        self._db.close()

    def task(self, agent: str, id: str) -> Task | None:
        return next(iter(self._tasks("agent = ? AND id = ?", agent, id)), None)

    def tasks_at(self, seqs: Sequence[int]) -> list[Task]:
        return self._tasks("seq IN (SELECT value FROM json_each(?))", json.dumps(seqs))

    def waiting(self, agents: Iterable[str], limit: int) -> list[Task]:
        """Tasks of an agent that the config leaves out wait for its return."""
        where = f"{_OPEN} AND +agent IN (SELECT value FROM json_each(?)) ORDER BY seq LIMIT ?"
        return self._tasks(where, "waiting", json.dumps([*agents]), limit)

    def unsent(self, limit: int) -> list[Task]:
        """The outbox."""
        return self._tasks(f"{_OPEN} ORDER BY seq LIMIT ?", "unsent", limit)

    def graded_since(self, agent: str, seq: int, limit: int) -> list[Task]:
        """Graded tasks that have changed in any way."""
        where = "agent = ? AND graded_seq IS NOT NULL AND changed_seq > ?"
        return self._tasks(f"{where} ORDER BY changed_seq LIMIT ?", agent, seq, limit)

    def graded_before(self, agent: str, seq: int | None, limit: int) -> list[Task]:
        where = "agent = ? AND graded_seq < ? ORDER BY graded_seq DESC LIMIT ?"
        return self._tasks(where, agent, seq or 2**62, limit)

    def graded_episodes(self, agent: str, limit: int) -> list[Task]:
        """The latest."""
        where = "agent = ? AND graded_seq IS NOT NULL AND episode IS NOT NULL"
        return self._tasks(f"{where} ORDER BY graded_seq DESC LIMIT ?", agent, limit)

    def answered(self, agent: str, limit: int) -> list[Task]:
        """The latest tasks that were run."""
        where = "+agent = ? AND episode IS NOT NULL ORDER BY seq DESC LIMIT ?"
        return self._tasks(where, agent, limit)

    def continuations(self, agent: str, id: str) -> list[Continued]:
        query = "SELECT event FROM continuations WHERE agent = ? AND id = ? ORDER BY seq"
        return [Continued.model_validate_json(e) for (e,) in self._db.execute(query, (agent, id))]

    def observations(self, agent: str, limit: int) -> list[tuple[int, str]]:
        """Place and text, the newest first."""
        query = "SELECT seq, text FROM observations WHERE agent = ? ORDER BY seq DESC LIMIT ?"
        return [(seq, text) for seq, text in self._db.execute(query, (agent, limit))]

    def gauge(self, agent: str, setup: str, adapter: str | None) -> Gauged | None:
        body = self._last_measured("event FROM gauges", agent, setup, adapter)
        return Gauged.model_validate_json(body) if body else None

    def unreviewed(self, agent: str, limit: int) -> list[Task]:
        where = "agent = ? AND graded_seq > ? ORDER BY graded_seq LIMIT ?"
        return self._tasks(where, agent, self.last_review(agent, maintained=False), limit)

    def unmaintained(self, agent: str) -> int:
        """The number of episodes that were graded since memory was last maintained."""
        query = "SELECT count(episode) FROM tasks WHERE agent = ? AND graded_seq > ?"
        since = self.last_review(agent, maintained=True)
        return int(self._db.execute(query, (agent, since)).fetchone()[0])

    def notes_since(self, agent: str, seq: int) -> list[tuple[int, events.Event]]:
        query = "SELECT seq, event FROM notes WHERE agent = ? AND seq > ? ORDER BY seq"
        return [(at, events.parse(body)) for at, body in self._db.execute(query, (agent, seq))]

    def cues_since(self, seq: int, limit: int) -> list[tuple[int, str, str]]:
        """Place, agent and cue of each new note."""
        query = (
            "SELECT seq, agent, json_extract(event, '$.cue') AS cue FROM notes"
            " WHERE seq > ? AND cue IS NOT NULL ORDER BY seq LIMIT ?"
        )
        return [(at, agent, cue) for at, agent, cue in self._db.execute(query, (seq, limit))]

    def samples(self, agent: str, memory: str, limit: int) -> list[Sample]:
        """The newest first."""
        query = (
            "SELECT picked, chance, reward, paired, adapter, task, draw, seq FROM samples"
            " WHERE agent = ? AND memory = ? ORDER BY seq DESC LIMIT ?"
        )
        return [Sample(*row) for row in self._db.execute(query, (agent, memory, limit))]

    def sampled_since(self, agent: str, seq: int) -> list[str]:
        """The memories that have newer samples."""
        query = "SELECT memory FROM samples WHERE seq > ? AND +agent = ?"
        return [*dict.fromkeys(memory for (memory,) in self._db.execute(query, (seq, agent)))]

    def last_sample(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(seq), 0) FROM samples").fetchone()[0])

    def graded_inputs(self, agent: str) -> int:
        query = "SELECT count(DISTINCT key) FROM tasks WHERE agent = ? AND graded_seq IS NOT NULL"
        return int(self._db.execute(query, (agent,)).fetchone()[0]) - self.invented(agent)

    def graded_texts(self, agent: str) -> list[str]:
        query = "SELECT input FROM tasks WHERE agent = ? AND graded_seq IS NOT NULL"
        return [text for (text,) in self._db.execute(query, (agent,))]

    def invented(self, agent: str) -> int:
        query = "SELECT count(*) FROM tasks WHERE agent = ? AND invention IS NOT NULL"
        return int(self._db.execute(query, (agent,)).fetchone()[0])

    def graded_alike(self, agent: str, key: str) -> list[Task]:
        where = "agent = ? AND key = ? AND graded_seq IS NOT NULL"
        return self._tasks(where, agent, key, index="tasks_by_key")

    def changed_since(self, seq: int, limit: int) -> list[Task]:
        return self._tasks("changed_seq > ? ORDER BY changed_seq LIMIT ?", seq, limit)

    def head_at(self, seq: int) -> Head:
        row = self._db.execute("SELECT seq, hash FROM events WHERE seq = ?", (seq,)).fetchone()
        return Head(*row) if row else Head()

    def adapters(self, agent: str) -> list[Adapter]:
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

    def promoted(self, agent: str) -> list[tuple[str, str, str]]:
        """Id, SHA-256 and base of each adapter that is still promoted, newest first."""
        query = (
            "SELECT id, sha256, base FROM adapters"
            " WHERE agent = ? AND state = 'promoted' ORDER BY seq DESC"
        )
        return [(id, sha256, base) for id, sha256, base in self._db.execute(query, (agent,))]

    def retrievers(self, agent: str) -> list[tuple[str, Retriever]]:
        """Each with its adapter, newest first. A refusal of the adapter leaves it standing."""
        query = (
            "SELECT id, retriever FROM adapters WHERE agent = ? AND retriever IS NOT NULL"
            " AND state NOT IN ('rolled back', 'erased') ORDER BY seq DESC"
        )
        rows = self._db.execute(query, (agent,))
        return [(id, Retriever.model_validate_json(body)) for id, body in rows]

    def shipment(self, agent: str, job: str) -> Shipped | None:
        rows = self._db.execute(
            "SELECT event FROM shipments WHERE agent = ? AND job = ?", (agent, job)
        )
        return next((Shipped.model_validate_json(event) for (event,) in rows), None)

    def calibration(self, agent: str, setup: str, adapter: str | None) -> Calibrated | None:
        body = self._last_measured("calibrated FROM calibrations", agent, setup, adapter)
        return Calibrated.model_validate_json(body) if body else None

    def counts(self, agent: str) -> Counts:
        query = (
            "SELECT count(*), count(nullif(state = 'waiting', 0)), count(graded_seq)"
            f" FROM tasks WHERE agent = ? AND {_REAL}"
        )
        tasks, waiting, graded = self._db.execute(query, (agent,)).fetchone()
        return Counts(tasks, waiting, graded, self.invented(agent))

    def queued(self, agent: str) -> int:
        query = f"SELECT count(*) FROM tasks WHERE {_OPEN} AND +agent = ?"
        return int(self._db.execute(query, ("waiting", agent)).fetchone()[0])

    def logged_at(self, seq: int) -> float:
        return float(self._db.execute("SELECT at FROM events WHERE seq = ?", (seq,)).fetchone()[0])

    def agents(self) -> list[str]:
        query = " UNION ".join(f"SELECT agent FROM {t}" for t in ("tasks", "notes", "observations"))
        return [name for (name,) in self._db.execute(query)]

    def holder(self, seq: int) -> str | None:
        """The agent whose task or note this event brought."""
        query = f"SELECT agent FROM events JOIN payloads USING (seq) WHERE seq = ? AND {ERASABLE}"
        return next((name for (name,) in self._db.execute(query, (seq,))), None)

    def of_subject(self, subject: str) -> list[tuple[str, int]]:
        """Agent and place of each task and observation. Case counts, and spacing does not."""
        rows = self._db.execute(
            "SELECT agent, seq, subject FROM tasks WHERE subject IS NOT NULL UNION ALL"
            f" SELECT agent, seq, json_extract(body, '$.subject') AS subject FROM {_OBSERVED}"
            " AND subject IS NOT NULL"
        )
        wanted = input_key(subject)
        return [(agent, seq) for agent, seq, name in rows if input_key(name) == wanted]

    def older_than(self, at: float, *, graded: bool) -> list[tuple[str, int]]:
        """Agent and place of each observation, and each finished task that a sender brought."""
        query = (
            "SELECT tasks.agent, seq FROM tasks JOIN events USING (seq) WHERE at < ?"
            f" AND state = 'done' AND {_REAL} AND (? OR (feedback IS NULL AND graded_seq IS NULL))"
            f" UNION ALL SELECT agent, seq FROM {_OBSERVED} AND at < ?"
        )
        return [(agent, seq) for agent, seq in self._db.execute(query, (at, graded, at))]

    def unpurged(self) -> list[Erased]:
        rows = self._db.execute("SELECT owed FROM erasures WHERE owed IS NOT NULL")
        return [Erased.model_validate_json(event) for (event,) in rows]

    def outcomes(self, agent: str) -> dict[str, int]:
        """How many adapters are in each state, and how many cycles `failed`."""
        query = (
            "SELECT state, count(*) FROM adapters WHERE agent = :a GROUP BY state"
            " UNION ALL SELECT 'failed', count(error) FROM cycles WHERE agent = :a"
        )
        return dict(map(tuple, self._db.execute(query, {"a": agent})))

    def backlog(self, agent: str, base: str | None = None) -> Backlog:
        last = "SELECT saw, at FROM cycles WHERE agent = ? AND error IS NULL ORDER BY seq DESC"
        first = "SELECT 0, at FROM events WHERE agent = ? ORDER BY seq LIMIT 1"
        start = self._db.execute(f"{last} LIMIT 1", (agent,)).fetchone()
        seq, at = start or self._db.execute(first, (agent,)).fetchone() or (0, 0.0)
        query = f"SELECT count(*) FROM tasks WHERE agent = ? AND graded_seq > ? AND {_REAL}"
        [graded] = self._db.execute(query, (agent, seq)).fetchone()
        query = (
            "SELECT count(*), coalesce(max(at), 0) FROM cycles"
            " WHERE agent = ? AND error IS NOT NULL AND seq > ?"
        )
        failures, failed_at = self._db.execute(query, (agent, seq)).fetchone()
        query = "SELECT 1 FROM erasures WHERE agent = ? AND retrain AND seq > ?"
        erased = self._db.execute(query, (agent, seq)).fetchone()
        query = "SELECT 1 FROM cycles WHERE agent = ? AND base = ? AND error IS NULL"
        rebased = (
            base and self.promoted(agent) and not self._db.execute(query, (agent, base)).fetchone()
        )
        return Backlog(graded, at, failures, failed_at, owed=bool(erased or rebased))

    def last_sitting(self, agent: str, kind: Literal["practice", "evolution"]) -> float:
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
        """Of a cycle that was interrupted, failed, or is under way."""
        query = "SELECT event FROM stages WHERE agent = ? ORDER BY seq"
        return [Staged.model_validate_json(e) for (e,) in self._db.execute(query, (agent,))]

    def last_review(self, agent: str, *, maintained: bool) -> int:
        query = "SELECT saw FROM reviews WHERE agent = ? AND maintained = ? ORDER BY seq DESC"
        row = self._db.execute(f"{query} LIMIT 1", (agent, maintained)).fetchone()
        return int(row[0]) if row else 0

    def _last_measured(self, what: str, agent: str, setup: str, adapter: str | None) -> str | None:
        query = f"SELECT {what} WHERE agent = ? AND setup = ? AND adapter IS ? ORDER BY seq DESC"
        row = self._db.execute(f"{query} LIMIT 1", (agent, setup, adapter)).fetchone()
        return row[0] if row else None

    def _tasks(self, where: str, *values: object, index: str | None = None) -> list[Task]:
        """`index` is for where SQLite would choose one that walks all of an agent's tasks."""
        source = f"tasks INDEXED BY {index}" if index else "tasks"
        rows = self._db.execute(f"SELECT * FROM {source} WHERE {where}", values)
        return [_task(row) for row in rows]


def _task(row: sqlite3.Row) -> Task:
    fields = dict(row)
    fields |= {
        "reply": row["reply"] and Reply.model_validate_json(row["reply"]),
        "framing": row["framing"] and Framing.model_validate_json(row["framing"]),
        "unattended": bool(row["unattended"]),
        "steps": tuple(map(Step.model_validate, json.loads(row["steps"]))),
        "invention": row["invention"] and Invention.model_validate_json(row["invention"]),
        "episode": row["episode"] and Answered.model_validate_json(row["episode"]),
        "feedback": row["feedback"] and Graded.model_validate_json(row["feedback"]),
        "expected": row["expected"] and json.loads(row["expected"]),
    }
    return Task(**fields)
