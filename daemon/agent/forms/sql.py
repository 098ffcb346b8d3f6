"""One SQLite query, graded by its result."""

import re
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from habitd.daemon.agent.forms.form import Form, Invalid
from habitd.store.errors import Unavailable
from habitd.store.events import Answer

SECONDS = 2.0
PATIENCE = 30.0  # seconds to wait for a lock on the database
MOST_ROWS = 100_000

_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}


class SqlForm(Form):
    def __init__(self, database: Path | None) -> None:
        self._database = database

    def brief(self) -> str:
        if not self._database:
            return ""
        tables = (
            "SELECT t.name, group_concat(c.name, ', ')"
            " FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type IN ('table', 'view') AND t.name NOT GLOB 'sqlite_*' GROUP BY t.name"
        )
        with self._connect() as db:
            return "\n".join(f"{table}({columns})" for table, columns in db.execute(tables))

    def grammar(self, known: Collection[str], rejected: Collection[Answer] = ()) -> str:
        return r"answer: /(SELECT|WITH|select|with)\s([^;']|'[^']*')+;?/"

    def check(self, answer: Answer) -> Answer:
        query = str(super().check(answer))
        if self._database:
            with suppress(Unavailable):  # the owner's write lock must not cost a correction
                self._run(f"EXPLAIN {query}", patience=0)  # compiles it, and runs nothing
        return query

    def same(self, output: Answer, expected: Answer) -> bool:
        if not isinstance(output, str) or not isinstance(expected, str):
            return False
        if _plain(output) == _plain(expected):
            return True
        try:
            return bool(self._database) and self._run(output) == self._run(expected)
        except Invalid:
            return False

    def _run(self, query: str, patience: float = PATIENCE) -> set[tuple[object, ...]]:
        with self._connect(patience) as db:
            deadline = time.monotonic() + SECONDS
            db.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
            )
            db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000_000)
            try:
                rows = db.execute(query).fetchmany(MOST_ROWS + 1)
            except sqlite3.Error as error:
                raise Invalid(
                    f"it must be one query that only reads; SQLite says: {error}"
                ) from None
        if len(rows) > MOST_ROWS:
            raise Invalid(f"it returns more than {MOST_ROWS} rows")
        return set(rows)

    @contextmanager
    def _connect(self, patience: float = PATIENCE) -> Iterator[sqlite3.Connection]:
        assert self._database
        try:
            uri = f"{self._database.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, uri=True, timeout=patience)) as db:
                # A database that cannot be read is not the query's fault.
                db.execute("BEGIN")
                db.execute("SELECT 1 FROM sqlite_master LIMIT 1")
                yield db
        except sqlite3.Error as error:
            raise Unavailable(f"cannot read the database {self._database}: {error}") from None


def _plain(query: str) -> list[str]:
    """Its tokens, with letter case kept only inside quotes."""
    tokens = re.findall(r"""'[^']*'|"[^"]*"|\w+|[^\s;]""", query)
    return [token if token[0] in "'\"" else token.lower() for token in tokens]
