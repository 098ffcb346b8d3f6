"""Finds the events that an erasure starts from. Each function scans the log, and blocks."""

import json
import math
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass

from habitd.store.cycles import REAL
from habitd.store.experience import input_key
from habitd.store.folder import Folder
from habitd.store.reader import ERASABLE
from habitd.store.renames import OWNER

DAY = 24 * 3600
OVERDUE = 2 * DAY  # more than a daily run leaves
LARGE_SHARE = 1 / 4
SHORT = 16  # characters of a message, such as a greeting, that anyone might write

Seeds = list[tuple[str, int]]
"""The agent and the event of each task, note or observation that is to go."""

_OBSERVED = "events JOIN payloads USING (seq) WHERE kind = 'observation'"


@dataclass(frozen=True)
class Expired:
    seeds: Seeds
    large: bool  # as after a jump of the clock, a long stop, or a lowered `retention.days`


def of_subjects(folder: Folder, subjects: Collection[str]) -> Seeds:
    """The tasks and observations of these subjects. Case counts; spacing does not."""
    wanted = {input_key(subject) for subject in subjects}
    query = (
        "SELECT agent, seq, subject FROM tasks"
        f" UNION ALL SELECT {OWNER}, seq, json_extract(body, '$.subject') FROM {_OBSERVED}"
    )
    with closing(folder.read_log()) as db:
        rows = db.execute(query)
        return [(agent, seq) for agent, seq, name in rows if name and input_key(name) in wanted]


def of_agent(folder: Folder, agent: str) -> Seeds:
    """All of an agent's tasks, notes and observations."""
    query = f"SELECT seq FROM events JOIN payloads USING (seq) WHERE {ERASABLE} AND {OWNER} = ?"
    with closing(folder.read_log()) as db:
        return [(agent, seq) for (seq,) in db.execute(query, (agent,))]


def copies(folder: Folder, seeds: Seeds) -> Seeds:
    """What holds these tasks' inputs without naming them, in any agent.

    Those are imported notes, and chat turns whose history has an input that no one else sent.
    A short input counts only with the answer that it got.
    """
    seqs, keys, shared = {seq for _, seq in seeds}, set[str](), set[str]()
    notes = (
        "SELECT agent, seq, json_extract(event, '$.input') AS input FROM notes"
        " WHERE input IS NOT NULL AND json_extract(event, '$.task') IS NULL"
    )
    tasks = "SELECT seq, key, json_array_length(framing, '$.steps') FROM tasks"
    answer = "SELECT json_extract(episode, '$.output') FROM tasks WHERE seq = ?"
    chats = "SELECT agent, seq, json_extract(framing, '$.earlier') FROM tasks WHERE framing NOTNULL"
    with closing(folder.read_log()) as db:
        for seq, key, steps in db.execute(tasks):
            if seq in seqs or not steps:  # with steps, it is a further round of some other task
                (keys if seq in seqs else shared).add(key)
        own, agents = keys - shared, {agent for agent, _ in seeds}
        answers = {input_key(str(said)) for seq in seqs for (said,) in db.execute(answer, (seq,))}
        found = [(agent, seq) for agent, seq, text in db.execute(notes) if input_key(text) in keys]
        return found + [
            (agent, seq)
            for agent, seq, earlier in db.execute(chats)
            if agents != {agent}  # within one agent, the search itself finds them
            and any(
                input_key(message) in own and (len(message) > SHORT or input_key(said) in answers)
                for message, said in json.loads(earlier)
            )
        ]


def expired(folder: Folder, days: float, now: float, *, graded: bool) -> Expired:
    """The observations and the finished, non-invented tasks that are older than `days`."""
    query = (
        f"SELECT seq, agent FROM tasks WHERE state = 'done' AND {REAL}"
        " AND (? OR (feedback IS NULL AND coalesce(reward_seq, expected_seq) IS NULL))"
        f" UNION ALL SELECT seq, {OWNER} FROM {_OBSERVED}"
    )
    with closing(folder.read_log()) as db:
        agents = dict(db.execute(query, (graded,)))
        times = {seq: at for seq, at in _times(db, now) if seq in agents}
    due, large = now - days * DAY, False
    if overdue := [at for at in times.values() if at < due - OVERDUE]:
        # Of what was kept when the last of them fell due, so that later tasks do not end the wait.
        until = max(overdue) + days * DAY
        large = len(overdue) > LARGE_SHARE * sum(at <= until for at in times.values())
    return Expired([(agents[seq], seq) for seq, at in times.items() if at < due], large)


def _times(db: sqlite3.Connection, now: float) -> Iterator[tuple[int, float]]:
    """Each event's time. One dated in the future, or before an earlier event, gets the next's."""
    latest, misdated = -math.inf, []
    for seq, at in db.execute("SELECT seq, at FROM events ORDER BY seq"):
        misdated.append(seq)
        if latest - DAY <= at <= now:
            latest = max(latest, at)
            yield from ((one, at) for one in misdated)
            misdated = []
