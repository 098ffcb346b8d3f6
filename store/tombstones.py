"""The hashes of erased tasks and notes, kept beside the log so that they survive a restore."""

import sqlite3
from contextlib import closing, suppress

from habitd.store.folder import Folder, read_only, sync
from habitd.store.reader import ERASABLE

_SEEDS = (
    "SELECT hash, agent, seq FROM events LEFT JOIN payloads USING (seq)"
    f" WHERE {ERASABLE} AND body IS {{}}"
)


def update(folder: Folder) -> set[str]:
    """Adds the log's erased hashes to the file, if the log is readable. Returns all in the file."""
    path, hashes = folder.tombstones, set[str]()
    known = set(path.read_text("ascii", "replace").split()) if path.exists() else set()
    with suppress(sqlite3.Error), closing(read_only(folder.log)) as db:
        hashes.update(hash for hash, _, _ in db.execute(_SEEDS.format("NULL")))
    if hashes - known:
        (draft := path.with_suffix(".part")).write_text("\n".join(sorted(known | hashes)), "utf-8")
        sync(draft)
        draft.replace(path)
        sync(folder.root)
    return known | hashes


def risen(folder: Folder, hashes: set[str]) -> dict[str, set[int]]:
    """The seqs, by agent, of events with these hashes whose payloads the log still holds."""
    found: dict[str, set[int]] = {}
    with closing(read_only(folder.log)) as db:
        for hash, agent, seq in db.execute(_SEEDS.format("NOT NULL")):
            if hash in hashes:
                found.setdefault(agent, set()).add(seq)
    return found
