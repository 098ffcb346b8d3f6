"""The first rows of a query's result, by which an owner can judge a SQL answer."""

import math
from pathlib import Path

from habitd.daemon.agent.payloads import Cell, Preview
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql import Database
from habitd.store.errors import Unavailable

ROWS = 5
CELL_CHARACTERS = 200
PATIENCE = 1.0  # seconds to wait for a lock on the database
_EXACT = 2**53  # beyond which many readers of JSON round an integer


def first_rows(database: Path, query: str, most: int = ROWS) -> Preview:
    """Runs the query read-only, and blocks. A fault of the query or the database is the `error`."""
    try:
        columns, rows = Database(database).run(query, most + 1, PATIENCE)
    except (Invalid, Unavailable) as error:
        return {"columns": [], "rows": [], "more": False, "error": str(error)}
    shown = [[_cell(value) for value in row] for row in rows[:most]]
    return {"columns": columns, "rows": shown, "more": len(rows) > most, "error": None}


def _cell(value: object) -> Cell:
    match value:
        case None:
            return None
        case bytes():
            return f"<{len(value)} bytes>"
        case int() if abs(value) <= _EXACT:
            return value
        case float() if math.isfinite(value):
            return value
    text = str(value)
    return text if len(text) <= CELL_CHARACTERS else f"{text[:CELL_CHARACTERS]}…"
