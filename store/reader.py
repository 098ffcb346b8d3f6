"""Queries on the views, over a read-only connection."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from habitd.store import events
from habitd.store.chain import Head
from habitd.store.cycles import REAL, Cycles
from habitd.store.events import Answered, ChatContext, Continued, Erased, Graded, Invention, Reply
from habitd.store.experience import Task
from habitd.store.folder import read_only
from habitd.store.outputs import Output
from habitd.store.records import Step
from habitd.store.renames import OWNER
from habitd.store.traffic import Traffic

ERASABLE = "kind IN ('task', 'example', 'invention', 'note', 'observation')"
VERIFIED = "coalesce(reward_seq, expected_seq) IS NOT NULL"  # graded, and not just by upstream


@dataclass(frozen=True)
class Counts:
    tasks: int
    waiting: int
    graded: int
    invented: int  # not counted in `tasks` or `graded`


@dataclass(frozen=True)
class Sample:
    """The outcome of a task for which a memory was a candidate."""

    picked: bool
    chance: float  # of being picked
    reward: float
    paired: bool = False
    adapter: str | None = None
    task: str = ""
    draw: float = 1.0
    seq: int = 0


class Reader:
    """Queries are synchronous, so that a look-up and the append after it need no lock."""

    def __init__(self, path: Path) -> None:
        self._db = read_only(path)
        self._db.row_factory = sqlite3.Row
        self.cycles, self.traffic = Cycles(self._db), Traffic(self._db)

    def close(self) -> None:
        self._db.close()

    def task(self, agent: str, id: str) -> Task | None:
        return next(iter(self._tasks("agent = ? AND id = ?", agent, id)), None)

    def tasks_at(self, seqs: Sequence[int]) -> list[Task]:
        return self._tasks("seq IN (SELECT value FROM json_each(?))", json.dumps(seqs))

    def waiting(self, agent: str, limit: int) -> list[Task]:
        """The agent's oldest unanswered tasks."""
        return self._tasks("state = 'waiting' AND agent = ? ORDER BY seq LIMIT ?", agent, limit)

    def unsent(self, limit: int) -> list[Task]:
        """The oldest answered tasks whose results await delivery over MQTT."""
        return self._tasks("state = 'unsent' ORDER BY seq LIMIT ?", limit)

    def graded_since(self, agent: str, seq: int, limit: int) -> list[Task]:
        """Tasks that are or were graded, and have changed in any way since event `seq`."""
        where = "agent = ? AND (graded_seq IS NOT NULL OR withdrawn) AND changed_seq > ?"
        return self._tasks(f"{where} ORDER BY changed_seq LIMIT ?", agent, seq, limit)

    def new_inputs(self, agent: str, seq: int, limit: int) -> list[Task]:
        """The first graded tasks after event `seq`, less those whose input was graded before."""
        where = (
            f"agent = ?1 AND graded_seq > ?2 AND seq > ?2 AND {REAL} AND NOT EXISTS ("
            "SELECT 1 FROM tasks other INDEXED BY tasks_by_key WHERE other.agent = ?1"
            " AND other.key = tasks.key AND other.graded_seq < tasks.graded_seq)"
        )
        return self._tasks(f"{where} ORDER BY graded_seq LIMIT ?3", agent, seq, limit)

    def graded_before(self, agent: str, seq: int | None, limit: int) -> list[Task]:
        where = "agent = ? AND graded_seq < ? ORDER BY graded_seq DESC LIMIT ?"
        return self._tasks(where, agent, seq or 2**62, limit)

    def graded_episodes(self, agent: str, limit: int) -> list[Task]:
        """Tasks that were run and graded, the most recently graded first."""
        where = f"agent = ? AND {VERIFIED} AND episode IS NOT NULL ORDER BY graded_seq DESC LIMIT ?"
        return self._tasks(where, agent, limit, index="tasks_verified")

    def answered(self, agent: str, limit: int) -> list[Task]:
        """The latest tasks that were run."""
        where = "+agent = ? AND episode IS NOT NULL ORDER BY seq DESC LIMIT ?"
        return self._tasks(where, agent, limit)

    def continuations(self, agent: str, id: str) -> list[Continued]:
        query = "SELECT event FROM continuations WHERE agent = ? AND id = ? ORDER BY seq"
        return [Continued.model_validate_json(e) for (e,) in self._db.execute(query, (agent, id))]

    def observations(self, agent: str, limit: int) -> list[tuple[int, str]]:
        """Seq and text of each topic's latest observation, the newest first."""
        query = "SELECT seq, text FROM observations WHERE agent = ? ORDER BY seq DESC LIMIT ?"
        return [(seq, text) for seq, text in self._db.execute(query, (agent, limit))]

    def unreviewed(self, agent: str, limit: int) -> list[Task]:
        where = f"agent = ? AND {VERIFIED} AND graded_seq > ? ORDER BY graded_seq LIMIT ?"
        since = self.last_review(agent, maintained=False)
        return self._tasks(where, agent, since, limit, index="tasks_verified")

    def unmaintained(self, agent: str) -> int:
        """The number of episodes that were graded since memory was last maintained."""
        query = (
            "SELECT count(episode) FROM tasks INDEXED BY tasks_verified"
            f" WHERE agent = ? AND {VERIFIED} AND graded_seq > ?"
        )
        since = self.last_review(agent, maintained=True)
        return int(self._db.execute(query, (agent, since)).fetchone()[0])

    def notes_since(self, agent: str, seq: int) -> list[tuple[int, events.Event]]:
        query = "SELECT seq, event FROM notes WHERE agent = ? AND seq > ? ORDER BY seq"
        rows = self._db.execute(query, (agent, seq))
        return [(at, events.parse(body, events.VERSION)) for at, body in rows]

    def cues_since(self, seq: int, limit: int) -> list[tuple[int, str, str]]:
        """Seq, agent and cue of each note after event `seq`."""
        query = (
            "SELECT seq, agent, json_extract(event, '$.cue') AS cue FROM notes"
            " WHERE seq > ? AND cue IS NOT NULL ORDER BY seq LIMIT ?"
        )
        return [(at, agent, cue) for at, agent, cue in self._db.execute(query, (seq, limit))]

    def samples(self, agent: str, memory: str, limit: int) -> list[Sample]:
        """A memory's samples, the newest first."""
        query = (
            "SELECT picked, chance, reward, paired, adapter, task, draw, seq FROM samples"
            " WHERE agent = ? AND memory = ? ORDER BY seq DESC LIMIT ?"
        )
        return [Sample(*row) for row in self._db.execute(query, (agent, memory, limit))]

    def sampled_since(self, agent: str, seq: int) -> list[str]:
        """The memories that have samples after event `seq`."""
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

    def counts(self, agent: str) -> Counts:
        query = (
            "SELECT count(*), count(nullif(state = 'waiting', 0)),"
            " count(coalesce(reward_seq, expected_seq))"
            f" FROM tasks WHERE agent = ? AND {REAL}"
        )
        tasks, waiting, graded = self._db.execute(query, (agent,)).fetchone()
        return Counts(tasks, waiting, graded, self.invented(agent))

    def queued(self, agent: str) -> int:
        query = "SELECT count(*) FROM tasks WHERE state = 'waiting' AND agent = ?"
        return int(self._db.execute(query, (agent,)).fetchone()[0])

    def logged_at(self, seq: int) -> float:
        return float(self._db.execute("SELECT at FROM events WHERE seq = ?", (seq,)).fetchone()[0])

    def agents(self) -> list[str]:
        query = " UNION ".join(f"SELECT agent FROM {t}" for t in ("tasks", "notes", "observations"))
        return [name for (name,) in self._db.execute(query)]

    def taught(self, agent: str) -> tuple[int, int]:
        """The numbers of graded tasks and of notes."""
        query = (
            "SELECT (SELECT count(*) FROM tasks WHERE agent = ?1 AND graded_seq IS NOT NULL),"
            " count(json_extract(event, '$.cue')) FROM notes WHERE agent = ?1"
        )
        graded, notes = self._db.execute(query, (agent,)).fetchone()
        return graded, notes

    def shared_id(self, agent: str, other: str) -> str | None:
        query = "SELECT id FROM tasks a JOIN tasks b USING (id) WHERE b.agent = ? AND a.agent = ?"
        return next((id for (id,) in self._db.execute(query, (agent, other))), None)

    def labelled(self, agent: str, label: str) -> dict[str, int]:
        """Id and seq of each task whose answer or correction is this label, or calls this tool."""
        query = (
            "SELECT id, seq FROM tasks WHERE agent = ? AND ? IN ("
            " json_extract(expected, '$'), json_extract(episode, '$.output'),"
            " json_extract(expected, '$.name'), json_extract(episode, '$.output.name'),"
            " json_extract(upstream, '$'), json_extract(upstream, '$.name'))"
        )
        return dict(map(tuple, self._db.execute(query, (agent, label))))

    def label_renames(self, agent: str) -> list[tuple[str, str]]:
        """The old and the new name of each, the latest first."""
        query = "SELECT old, new FROM renames WHERE agent = ? AND what = 'label' ORDER BY seq DESC"
        return [(old, new) for old, new in self._db.execute(query, (agent,))]

    def last_agent_rename(self) -> tuple[str, str] | None:
        query = "SELECT old, new FROM renames WHERE what = 'agent' ORDER BY seq DESC LIMIT 1"
        return next(((old, new) for old, new in self._db.execute(query)), None)

    def holder(self, seq: int) -> str | None:
        """The agent of event `seq`, if that is a task, note or observation and is not erased."""
        query = f"SELECT {OWNER} FROM events JOIN payloads USING (seq) WHERE seq = ? AND {ERASABLE}"
        return next((name for (name,) in self._db.execute(query, (seq,))), None)

    def revisions(self, agent: str) -> int:
        """The number of erasures and renames."""
        query = (
            "SELECT (SELECT count(*) FROM erasures WHERE agent = ?1), count(*)"
            " FROM renames WHERE agent = ?1"
        )
        return int(sum(self._db.execute(query, (agent,)).fetchone()))

    def unpurged(self) -> list[Erased]:
        rows = self._db.execute("SELECT owed FROM erasures WHERE owed IS NOT NULL")
        return [Erased.model_validate_json(event) for (event,) in rows]

    def last_review(self, agent: str, *, maintained: bool) -> int:
        query = "SELECT saw FROM reviews WHERE agent = ? AND maintained = ? ORDER BY seq DESC"
        row = self._db.execute(f"{query} LIMIT 1", (agent, maintained)).fetchone()
        return int(row[0]) if row else 0

    def _tasks(self, where: str, *values: object, index: str | None = None) -> list[Task]:
        """Selects tasks. Pass `index` where SQLite would otherwise scan all of an agent's tasks."""
        source = f"tasks INDEXED BY {index}" if index else "tasks"
        rows = self._db.execute(f"SELECT * FROM {source} WHERE {where}", values)
        return [_task(row) for row in rows]


def _task(row: sqlite3.Row) -> Task:
    fields = dict(row)
    fields.pop("imported", None)
    fields |= {
        "withdrawn": bool(fields.get("withdrawn")),
        "reply": row["reply"] and Reply.model_validate_json(row["reply"]),
        "framing": row["framing"] and ChatContext.model_validate_json(row["framing"]),
        "unattended": bool(row["unattended"]),
        "steps": tuple(map(Step.model_validate, json.loads(row["steps"]))),
        "invention": row["invention"] and Invention.model_validate_json(row["invention"]),
        "episode": row["episode"] and Answered.model_validate_json(row["episode"]),
        "feedback": row["feedback"] and Graded.model_validate_json(row["feedback"]),
        "expected": row["expected"] and Output.of(json.loads(row["expected"])),
        "upstream": fields.get("upstream") and Output.of(json.loads(row["upstream"])),
    }
    return Task(**fields)
