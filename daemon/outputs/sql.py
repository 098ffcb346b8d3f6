"""SQL answers, and read-only access to the owner's SQLite database."""

import re
import sqlite3
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.sql_schema import Schema
from habitd.store.errors import Unavailable
from habitd.store.folder import read_only
from habitd.store.outputs import Output, Text

QUERY = "query"  # the one tool of the sqlite toolbox
NO_ROWS = "no rows"

SECONDS = 2.0  # that a query may run
PATIENCE = 30.0  # seconds to wait for a lock on the database
MOST_VALUES = 5000  # that are read from one column
LITERAL = r"'((?:[^']|'')*)'"

Row = tuple[object, ...]

_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|('[^']*'|"[^"]*"|`[^`]*`|\[[^][]*\]|\w+|\S)""", re.DOTALL
)
_OPENING = {"select", "with", "values"}
_WRITING = {"insert", "update", "delete", "into", "create", "alter", "drop"}  # all are reserved
_ONE_QUERY = "it must be one query that only reads"
_COLUMNS = (
    "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    " WHERE t.type IN ('table', 'view') AND t.name NOT GLOB 'sqlite_*' ORDER BY t.name, c.cid"
)
_ALL_COLUMNS = _COLUMNS.replace("table_info", "table_xinfo")  # generated and hidden ones too
_KEYS = (
    "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    " WHERE t.type = 'table' AND c.pk GROUP BY t.name HAVING count(*) = 1"
)
_FOREIGN_KEYS = (
    'SELECT t.name, k."from", k."table", k."to"'
    " FROM sqlite_master t, pragma_foreign_key_list(t.name) k"
    " WHERE t.type = 'table' GROUP BY t.name, k.id HAVING count(*) = 1"
)


class Database:
    """Blocking. Raises Invalid for a query's fault, and Unavailable for the database's."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._schema, self._revision = Schema(), -1

    def tables(self, patience: float = PATIENCE) -> dict[str, list[str]]:
        with self._connect(patience) as db:
            return _by_table(db.execute(_COLUMNS))

    def schema(self) -> Schema:
        """The schema now, or as it was last read if the database is locked."""
        with suppress(Unavailable):
            if (revision := self.revision()) != self._revision:
                with self._connect(patience=0) as db:
                    tables = _by_table(db.execute(_ALL_COLUMNS))
                    keys, links = dict(db.execute(_KEYS)), db.execute(_FOREIGN_KEYS).fetchall()
                self._schema, self._revision = Schema.of(tables, keys, links), revision
        return self._schema

    def views(self) -> set[str]:
        query = "SELECT name FROM sqlite_master WHERE type = 'view'"
        with self._connect(patience=0) as db:
            return {name for (name,) in db.execute(query)}

    def revision(self) -> int:
        with self._connect(patience=0) as db:
            return int(db.execute("PRAGMA schema_version").fetchone()[0])

    def compile(self, query: str) -> None:
        with suppress(Unavailable):  # the owner's write lock must not cost a correction
            self.run(f"EXPLAIN {query}", 1, patience=0)

    def run(self, query: str, most: int, patience: float = PATIENCE) -> tuple[list[str], list[Row]]:
        """Returns the names of the columns, and the first `most` rows."""
        with self._cursor(query, patience) as cursor:
            return [column[0] for column in cursor.description or ()], cursor.fetchmany(most)

    def run_to_end(self, query: str) -> None:
        """Reads all rows and keeps none. An endless query may give its first rows at once."""
        with self._cursor(query, patience=0) as cursor:
            deque(cursor, maxlen=0)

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
    def _cursor(self, query: str, patience: float) -> Iterator[sqlite3.Cursor]:
        with self._connect(patience) as db:
            deadline = time.monotonic() + SECONDS
            db.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
            )
            db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000_000)
            try:
                yield db.execute(query)
            except (sqlite3.Error, ValueError) as error:
                if time.monotonic() > deadline:
                    raise Invalid(f"it ran past the limit of {SECONDS:g} seconds") from None
                raise Invalid(f"{_ONE_QUERY}; SQLite says: {error}") from None

    @contextmanager
    def _connect(self, patience: float) -> Iterator[sqlite3.Connection]:
        try:
            with closing(read_only(self._path, patience)) as db:
                # A database that cannot be read is not the query's fault.
                db.execute("BEGIN")
                db.execute("SELECT 1 FROM sqlite_master LIMIT 1")
                yield db
        except sqlite3.Error as error:
            raise Unavailable(f"cannot read the database {self._path}: {error}") from None


def _by_table(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    tables: dict[str, list[str]] = {}
    for table, column in pairs:
        tables.setdefault(table, []).append(column)
    return tables


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class SqlFormat(OutputFormat):
    def __init__(self, database: Database | None) -> None:
        self._database = database

    @property
    def schema(self) -> Schema:
        return self._database.schema() if self._database else Schema()

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        return r"answer: /(SELECT|WITH|select|with)\s([^;']|'[^']*')+;?/"

    def check(self, answer: Output) -> Output:
        query = str(super().check(answer))
        check_reads_only(query)
        if self._database:
            self._database.compile(query)
        return Text(query)

    def check_by_running(self, answer: Output) -> None:
        """Blocking. Raises Invalid if the query fails on the database, or does not end in time."""
        if self._database:
            with suppress(Unavailable):
                self._database.run_to_end(str(answer))

    def details(self, answer: Output) -> list[tuple[str, str]]:
        return compared_literals(str(answer))

    def with_details(self, answer: Output, new: Mapping[str, str]) -> Output:
        return Text(with_literals(str(answer), new))

    def outline(self, answer: Output) -> Output:
        return Text(without_literals(str(answer)))


def tokens(query: str) -> list[str]:
    """The query's words, signs and quoted texts, without comments. Only quotes keep their case."""
    found = filter(None, _TOKEN.findall(query))
    return [token if {"'", '"'} & {*token} else token.lower() for token in found]


def orders(query: str) -> bool:
    """Whether the outermost SELECT has an ORDER BY."""
    return any(word == "order" for word, _ in _outermost(query))


def with_ties_broken(query: str, columns: int, direction: str) -> str:
    """A query that `orders`, with each column of its result added to that ORDER BY."""
    ends = (start for word, start in _outermost(query) if word in ("limit", ";"))
    end = next(ends, max(found.end() for found in _TOKEN.finditer(query) if found[1]))
    terms = "".join(f", {n} COLLATE BINARY {direction}" for n in range(1, columns + 1))
    return f"{query[:end]}{terms} {query[end:]}"


def _outermost(query: str) -> Iterator[tuple[str, int]]:
    """The tokens outside all parentheses, in lower case, and where each starts."""
    depth = 0
    for found in _TOKEN.finditer(query):
        depth += (found[1] == "(") - (found[1] == ")")
        if found[1] and not depth:
            yield found[1].lower(), found.start()


def check_reads_only(query: str) -> None:
    """Judges by the tokens alone, since without a database the dialect is unknown."""
    found = tokens(query)
    while found[-1:] == [";"]:
        found.pop()
    if ";" in found:
        raise Invalid(f"{_ONE_QUERY}, and not several statements")
    if next((token for token in found if token != "("), None) not in _OPENING:
        raise Invalid(f"{_ONE_QUERY}, which opens with SELECT or WITH")
    for before, token, after in zip(found, found[1:], [*found[2:], ""], strict=False):
        is_name = before == "." or (token, after) == ("insert", "(")  # a column, or a function
        if token in _WRITING and not is_name:
            raise Invalid(f"{_ONE_QUERY}, and it has {token.upper()}")


def compared_literals(query: str) -> list[tuple[str, str]]:
    """A (column, text) pair for each string literal that a column is compared with."""
    found = re.findall(rf"""(?:(\w+)["`\]]?\s*(?:==?|<>|!=)\s*)?{LITERAL}""", query)
    return [(column.lower(), text.replace("''", "'")) for column, text in found if column]


def as_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def with_literals(query: str, new: Mapping[str, str]) -> str:
    def swap(literal: re.Match[str]) -> str:
        old = literal[1].replace("''", "'")
        return as_literal(new.get(old, old))

    return re.sub(LITERAL, swap, query)


def without_literals(query: str) -> str:
    return re.sub(LITERAL, "'...'", query)
