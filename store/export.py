"""The whole log as plain JSON."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from habitd.store.errors import HabitError
from habitd.store.folder import Folder, read_only

_ENVELOPE = ("seq", "at", "kind", "version", "agent", "hash")


def entries(folder: Folder) -> Iterator[dict[str, Any]]:
    """Yields one snapshot's events as stored, oldest first. An erased event has no payload."""
    query = f"SELECT {', '.join(_ENVELOPE)}, body FROM events LEFT JOIN payloads USING (seq)"
    try:
        with closing(read_only(folder.log)) as db:
            for *envelope, body in db.execute(f"{query} ORDER BY seq"):
                payload = {"payload": body and json.loads(body)}
                yield dict(zip(_ENVELOPE, envelope, strict=True)) | payload
    except (sqlite3.Error, ValueError) as error:
        raise HabitError(f"cannot read the log {folder.log}: {error}") from None
