"""SQL answers, and read-only access to the owner's SQLite database."""

import re
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.store.errors import Unavailable
from habitd.store.events import Answer

QUERY = "query"  # its one tool
NO_ROWS = "no rows"

SECONDS = 2.0
PATIENCE = 30.0  # seconds to wait for a lock on the database
MOST_VALUES = 5000

Row = tuple[object, ...]

_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_COLUMNS = (
    "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    " WHERE t.type IN ('table', 'view') AND t.name NOT GLOB 'sqlite_*' ORDER BY t.name, c.cid"
)

MOST_ROWS = 100_000

LITERAL = r"'((?:[^']|'')*)'"


class Database:
    """Blocking. Raises Invalid for a query's fault, and Unavailable for the database's."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def tables(self, patience: float = PATIENCE) -> dict[str, list[str]]:
        tables: dict[str, list[str]] = {}
        with self._connect(patience) as db:
            for table, column in db.execute(_COLUMNS):
                tables.setdefault(table, []).append(column)
        return tables

    def revision(self) -> int:
        with self._connect(patience=0) as db:
            return int(db.execute("PRAGMA schema_version").fetchone()[0])

    def compile(self, query: str) -> None:
        with suppress(Unavailable):  # the owner's write lock must not cost a correction
            self.run(f"EXPLAIN {query}", 1, patience=0)

    def run(self, query: str, most: int, patience: float = PATIENCE) -> tuple[list[str], list[Row]]:
        """The names of the columns, and the first rows."""
        with self._connect(patience) as db:
            deadline = time.monotonic() + SECONDS
            db.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
            )
            db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000_000)
            try:
                cursor = db.execute(query)
                return [column[0] for column in cursor.description or ()], cursor.fetchmany(most)
            except (sqlite3.Error, ValueError) as error:
                if time.monotonic() > deadline:
                    raise Invalid(f"it ran past the limit of {SECONDS:g} seconds") from None
                raise Invalid(
                    f"it must be one query that only reads; SQLite says: {error}"
                ) from None

    def values(self, column: str) -> list[str]:
        """The first distinct texts in the columns of that name, as far as they can be read now."""
        found: list[str] = []
        with suppress(Unavailable, Invalid):
            for table, columns in self.tables(patience=0).items():
                for name in (name for name in columns if name.lower() == column.lower()):
                    query = f"SELECT DISTINCT {quoted(name)} FROM {quoted(table)}"
                    rows = self.run(query, MOST_VALUES, patience=0)[1]
                    found += [value for (value,) in rows if isinstance(value, str)]
        return found

    def copy_to(self, target: sqlite3.Connection) -> None:
        with self._connect(PATIENCE) as db:
            db.backup(target)

    @contextmanager
    def _connect(self, patience: float) -> Iterator[sqlite3.Connection]:
        try:
            uri = f"{self._path.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, uri=True, timeout=patience)) as db:
                # A database that cannot be read is not the query's fault.
                db.execute("BEGIN")
                db.execute("SELECT 1 FROM sqlite_master LIMIT 1")
                yield db
        except sqlite3.Error as error:
            raise Unavailable(f"cannot read the database {self._path}: {error}") from None


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class SqlFormat(OutputFormat):
    def __init__(self, database: Database | None) -> None:
        self._database = database

    def grammar(self, known: Collection[str], rejected: Collection[Answer] = ()) -> str:
        return r"answer: /(SELECT|WITH|select|with)\s([^;']|'[^']*')+;?/"

    def check(self, answer: Answer) -> Answer:
        query = str(super().check(answer))
        if self._database:
            self._database.compile(query)
        return query

    def same(self, output: Answer, expected: Answer) -> bool:
        if not isinstance(output, str) or not isinstance(expected, str):
            return False
        if _plain(output) == _plain(expected):
            return True
        try:
            return bool(self._database) and self._rows(output) == self._rows(expected)
        except Invalid:
            return False

    def details(self, answer: Answer) -> list[tuple[str, str]]:
        found = re.findall(rf"""(?:(\w+)["`\]]?\s*(?:==?|<>|!=)\s*)?{LITERAL}""", str(answer))
        return [(column.lower(), text.replace("''", "'")) for column, text in found if column]

    def with_details(self, answer: Answer, new: Mapping[str, str]) -> Answer:
        def swap(literal: re.Match[str]) -> str:
            old = literal[1].replace("''", "'")
            return "'" + new.get(old, old).replace("'", "''") + "'"

        return re.sub(LITERAL, swap, str(answer))

    def outline(self, answer: Answer) -> Answer:
        return re.sub(LITERAL, "'...'", str(answer))

    def _rows(self, query: str) -> set[Row]:
        assert self._database
        _, rows = self._database.run(query, MOST_ROWS + 1)
        if len(rows) > MOST_ROWS:
            raise Invalid(f"it returns more than {MOST_ROWS} rows")
        return set(rows)


def _plain(query: str) -> list[str]:
    """Its tokens, with letter case kept only inside quotes."""
    tokens = re.findall(r"""'[^']*'|"[^"]*"|\w+|[^\s;]""", query)
    return [token if token[0] in "'\"" else token.lower() for token in tokens]
