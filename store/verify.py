"""Checks a data folder against its log."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import zip_longest

from habitd.store import adapters, chain, views
from habitd.store.cycles import IS_ENCODER, Cycles
from habitd.store.folder import Folder
from habitd.store.migrations import FORMAT
from habitd.store.renames import LOGGED, Renames


@dataclass(frozen=True)
class Findings:
    events: int
    problems: list[str]


def verify(folder: Folder, *, files: bool = True) -> Findings:
    """Checks the chain, the views and, with `files`, the adapters and unfinished erasures.

    Reads one snapshot, so a writer may be running.
    """
    recorded = chain.recorded_head(folder.head)  # first, so that it is not ahead of the snapshot
    try:
        with closing(folder.read_log()) as db:
            db.execute("BEGIN")
            [count] = db.execute("SELECT count(*) FROM events").fetchone()
            problems = [*_check_chain(db, recorded)] or [*_check_views(db)]
            problems += _check_files(db, folder) if files and not problems else ()
    except (sqlite3.Error, TypeError, ValueError) as error:
        return Findings(0, [f"cannot read the log {folder.log}: {error}"])
    return Findings(count, problems)


def damaged_adapters(db: sqlite3.Connection, folder: Folder) -> list[str]:
    """A message for each adapter, encoder or retriever file that could be served and is damaged."""
    query = (
        f"SELECT agent, id, sha256, iif({IS_ENCODER}, ?, ?) FROM adapters"
        " WHERE state = 'promoted' UNION ALL"
        " SELECT agent, id, json_extract(retriever, '$.sha256'), ? FROM adapters"
        " WHERE retriever IS NOT NULL AND state NOT IN ('rolled back', 'erased')"
    )
    files = db.execute(query, (adapters.ENCODER, adapters.SERVED, adapters.RETRIEVER))
    return [
        fault
        for agent, id, *file in files.fetchall()
        if adapters.home(folder, agent, id).exists() or id not in Cycles(db).prunable(agent)
        if (fault := adapters.fault(folder, agent, id, *file))
    ]


def _check_chain(db: sqlite3.Connection, recorded: chain.Head) -> Iterator[str]:
    head = chain.Head()
    query = (
        "SELECT value FROM events JOIN payloads USING (seq), json_each(body, '$.events')"
        " WHERE kind = 'erasure'"
    )
    erased = {seq for (seq,) in db.execute(query)}
    query = (
        "SELECT seq, at, kind, version, agent, digest, hash, salt, CAST(body AS BLOB)"
        " FROM events LEFT JOIN payloads USING (seq) ORDER BY seq"
    )
    for seq, at, kind, version, agent, digest, link, salt, body in db.execute(query):
        head = chain.extend(head, at, kind, version, agent, digest)
        if head != chain.Head(seq, link) or (seq == recorded.seq and head != recorded):
            yield f"the chain breaks at event {head.seq}"
            return
        if seq in erased:
            if body is not None:
                yield f"the payload of event {seq} was erased, and is back"
        elif body is None:
            yield f"the payload of event {seq} is missing"
        elif chain.payload_digest(salt, body) != digest:
            yield f"the payload of event {seq} was changed"
    if recorded.seq > head.seq:
        yield f"the log ends at event {head.seq}, but {recorded.seq} were committed"


def _check_views(db: sqlite3.Connection) -> Iterator[str]:
    with closing(sqlite3.connect("")) as replay:
        replay.executescript(views.schema())
        renames = Renames(db.execute(LOGGED))
        for seq, at, body, version in db.execute(views.REPLAY):
            for statement in views.changes(seq, at, renames.read(seq, body, version)):
                replay.execute(*statement)
        if db.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
            return  # the migration will replace these views
        for table in views.TABLES:
            query = f"SELECT * FROM {table} ORDER BY seq, rowid"
            pairs = zip_longest(db.execute(query), replay.execute(query))
            if any(stored != replayed for stored, replayed in pairs):
                yield f"the {table} view differs from the log: run `habitd rebuild`"


def _check_files(db: sqlite3.Connection, folder: Folder) -> Iterator[str]:
    yield from damaged_adapters(db, folder)
    if db.execute("SELECT 1 FROM erasures WHERE owed IS NOT NULL").fetchone():
        yield "an erasure is unfinished, so files may still hold its text: start habitd"
