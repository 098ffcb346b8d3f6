"""What a database's columns hold and refer to, from their first rows."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql import Database, quoted
from habitd.daemon.outputs.sql_schema import singular

SAMPLED = 2000  # rows of a table
MOST_TABLES, MOST_COLUMNS = 40, 24
LONGEST_VALUE = 40  # characters; a longer text is nothing that a question would quote


@dataclass(frozen=True, eq=False)
class Column:
    sql: str
    words: str
    numeric: bool
    names: tuple[str, ...]  # its distinct short texts; none if they are figures
    shared: bool  # rows tend to have a value in common


@dataclass(frozen=True)
class Table:
    sql: str
    words: str
    columns: tuple[Column, ...]

    @property
    def titles(self) -> tuple[str, ...]:
        return f"{self.words} name", "name", "title", self.words

    @property
    def key(self) -> Column | None:
        """The column that names a row."""
        named = [column for column in self.columns if column.names]
        likely = (one for one in named if not one.shared or one.words.endswith(" name"))
        return next((one for one in named if one.words in self.titles), next(likely, None))

    @property
    def id(self) -> Column | None:
        return next((c for c in self.columns if c.words in ("id", f"{self.words} id")), None)


def survey(database: Database) -> list[Table]:
    """Describes the tables, without constant columns and what cannot be read in time."""
    tables = []
    for table, names in [*database.tables().items()][:MOST_TABLES]:
        with suppress(Invalid):
            listed = ", ".join(map(quoted, names[:MOST_COLUMNS]))
            rows = database.run(f"SELECT {listed} FROM {quoted(table)}", SAMPLED)[1]
            held = ({*values} - {None} for values in zip(*rows, strict=True))
            columns = tuple(
                _column(database, name, values, len(rows))
                for name, values in zip(names, held, strict=False)
                if len(values) > 1 and not any(isinstance(value, bytes) for value in values)
            )
            tables.append(Table(_identifier(database, table), singular(_words(table)), columns))
    return tables


def referent(column: Column, tables: Sequence[Table]) -> Table | None:
    """The table whose rows the column refers to, by name or by id."""
    for table in tables:
        if (key := table.key) and column not in table.columns:
            by_name = len({*column.names} & {*key.names}) > len(column.names) / 2
            by_id = table.id and column.words == f"{table.words} id"
            if by_id or (by_name and key.words in table.titles):
                return table
    return None


def plural(noun: str) -> str:
    if re.search(r"[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def _column(database: Database, name: str, values: set[object], rows: int) -> Column:
    words = _words(name)
    figures = all(isinstance(value, int | float) for value in values)
    texts = (value for value in values if isinstance(value, str) and len(value) <= LONGEST_VALUE)
    names = sorted(text for text in texts if text.isprintable() and any(map(str.isalpha, text)))
    numeric = figures and words.split()[-1:] != ["id"]
    shared = len(values) <= rows * 0.6
    return Column(_identifier(database, name), words, numeric, tuple(names), shared)


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _identifier(database: Database, name: str) -> str:
    """The name as an SQL identifier, in quotes only if it must be."""
    with suppress(Invalid):
        if re.fullmatch(r"(?i)(?!current_)\w+", name) and database.run(f"SELECT 1 AS {name}", 1):
            return name
    return quoted(name)
