"""Searching an agent's past tasks, and reading a task as it stood at an earlier time."""

import asyncio
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

from habitd.store import events, views
from habitd.store.experience import Task
from habitd.store.folder import read_only
from habitd.store.outputs import Output
from habitd.store.renames import LOGGED, OWNER, Renames
from habitd.store.wording import fold

TaskFilter = Literal["asked", "graded", "ungraded", "imported"]

_FILTERS: dict[TaskFilter, str] = {
    "asked": "(episode IS NOT NULL OR state = 'waiting')",
    "graded": "episode IS NOT NULL AND feedback IS NOT NULL",
    "ungraded": "episode IS NOT NULL AND feedback IS NULL",
    "imported": "episode IS NULL AND state = 'done' AND invention IS NULL",
}
_GRADES = ("comment", "reward", "reward_seq", "expected", "expected_seq", "graded_seq")
_STORIES = (
    "SELECT seq, at, body, version FROM events JOIN payloads USING (seq)"
    f" WHERE seq >= ? AND {OWNER} = ?"
    " AND kind IN ('task', 'example', 'invention', 'episode', 'feedback')"
    " AND json_extract(body, '$.id') IN (SELECT value FROM json_each(?)) ORDER BY seq"
)


class Search:
    """Finds what has one of its ids, or each of its words, also as a part of a longer one."""

    def __init__(self, text: str) -> None:
        self._text, self._words = text.strip(), fold(text).split()

    def finds(self, ids: Iterable[object], texts: Iterable[object]) -> bool:
        folded = fold("\n".join(str(text) for text in texts if text is not None))
        return self._text in ids or all(word in folded for word in self._words)


class History:
    """Each query has a connection of its own. Those that scan the log run in a thread."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def calibrated_since(self, agent: str) -> dict[str | None, int]:
        """By adapter, the event from which on the confidence of its answers was a measured one."""
        query = "SELECT adapter, min(seq) FROM gauges WHERE agent = ? GROUP BY adapter"
        with closing(read_only(self._path)) as db:
            return dict(db.execute(query, (agent,)))

    async def search(self, agent: str, text: str, only: TaskFilter, until: int) -> list[int]:
        """The seqs of the matching tasks up to event `until`, the newest first."""
        query = (
            "SELECT seq, id, input, comment, expected,"
            " json_quote(json_extract(episode, '$.output'))"
            f" FROM tasks WHERE +agent = ? AND seq <= ? AND {_FILTERS[only]} ORDER BY seq DESC"
        )

        def scan() -> list[int]:
            search = Search(text)
            with closing(read_only(self._path)) as db:
                return [
                    seq
                    for seq, id, input, comment, *answers in db.execute(query, (agent, until))
                    if not text or search.finds([id], [input, comment, *map(_output, answers)])
                ]

        return await asyncio.to_thread(scan)

    async def as_seen(self, pairs: Sequence[tuple[Task, Task]]) -> list[Task]:
        """Each pair's first task, with the feedback that it had when the second was answered."""
        changed = [(source, task) for source, task in pairs if source.changed_seq > task.seq]
        past = await asyncio.to_thread(self._replay, changed) if changed else {}
        return [past.get((source.seq, task.seq), source) for source, task in pairs]

    def _replay(self, pairs: Sequence[tuple[Task, Task]]) -> dict[tuple[int, int], Task]:
        """Applies each source's earlier events to empty views. All tasks are of one agent."""
        first, ids = min(one.seq for one, _ in pairs), [one.id for pair in pairs for one in pair]
        stories, answered = defaultdict[str, list[tuple[int, float, events.Event]]](list), {}
        with closing(read_only(self._path)) as db:
            rows = db.execute(_STORIES, (first, pairs[0][0].agent, json.dumps(ids))).fetchall()
            renames = Renames(db.execute(LOGGED))
        for seq, at, body, version in rows:
            event = renames.read(seq, body, version)
            assert isinstance(event, events.TaskEvent)
            stories[event.id].append((seq, at, event))
            if isinstance(event, events.Answered):
                answered[event.id] = seq

        past = {}
        with closing(sqlite3.connect(":memory:")) as empty:
            empty.executescript(views.schema())
            for source, task in pairs:
                for seq, at, event in stories[source.id]:
                    if seq < answered.get(task.id, task.seq):
                        for statement in views.changes(seq, at, event):
                            empty.execute(*statement)
                for row in empty.execute(f"SELECT {', '.join(_GRADES)} FROM tasks").fetchall():
                    grades = dict(zip(_GRADES, row, strict=True))
                    grades["expected"] = _output(grades["expected"])
                    past[source.seq, task.seq] = replace(source, **grades)
                empty.rollback()
        return past


def _output(column: str | None) -> Output | None:
    return None if (value := json.loads(column or "null")) is None else Output.of(value)
