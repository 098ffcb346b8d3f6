"""A database's tables, and the columns by which they join."""

import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self


class Link(NamedTuple):
    """A foreign key: `table.column` holds values of `parent.key`."""

    table: str
    column: str
    parent: str
    key: str

    def __str__(self) -> str:
        return f"{self.table}.{self.column} = {self.parent}.{self.key}"


@dataclass(frozen=True)
class Schema:
    """Its methods take names in any case, as SQLite does."""

    tables: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keys: Mapping[str, str] = field(default_factory=dict)  # of the tables that have one
    links: tuple[Link, ...] = ()

    @classmethod
    def of(
        cls,
        tables: Mapping[str, Sequence[str]],
        primary: Mapping[str, str],
        declared: Iterable[tuple[str, str, str, str | None]],
    ) -> Self:
        """Adds the keys and links that names imply, such as `customer_id` for `customers.id`."""
        keys = {
            table: key
            for table, columns in tables.items()
            if (key := primary.get(table) or _key_by_name(table, columns))
        }
        names, links = cls(tables), dict[tuple[str, str], Link]()
        parents = {_id_name(table): table for table in keys}
        for table, columns in tables.items():
            for column in columns:
                if (parent := parents.get(_letters(column))) and parent != table:
                    links[table, column] = Link(table, column, parent, keys[parent])
        for table, column, target, key in declared:
            if (parent := names.table(target)) and (key := key or keys.get(parent)):
                links[table, column] = Link(table, column, parent, key)
        return cls(tables, keys, tuple(links.values()))

    def table(self, name: str) -> str | None:
        """The table's name as it was declared."""
        return self._declared.get(name.lower())

    def has(self, table: str, column: str) -> bool:
        columns = self.tables.get(self.table(table) or "", ())
        return bool(columns) and column.lower() in ("rowid", *map(str.lower, columns))

    def path(self, starts: Collection[str], goal: str) -> list[tuple[str, Link]] | None:
        """The fewest joins from any of `starts` to `goal`, each with the table that it adds."""
        paths: dict[str, list[tuple[str, Link]]] = {start.lower(): [] for start in starts}
        waiting = deque(paths)
        while waiting and goal.lower() not in paths:
            for table, link in self._neighbours(here := waiting.popleft()):
                if table.lower() not in paths:
                    paths[table.lower()] = [*paths[here], (table, link)]
                    waiting.append(table.lower())
        return paths.get(goal.lower())

    def _neighbours(self, table: str) -> Iterator[tuple[str, Link]]:
        yield from ((link.parent, link) for link in self.links if link.table.lower() == table)
        yield from ((link.table, link) for link in self.links if link.parent.lower() == table)

    @cached_property
    def _declared(self) -> dict[str, str]:
        return {name.lower(): name for name in self.tables}


def singular(noun: str) -> str:
    return re.sub(r"ies$", "y", noun) if noun.endswith("ies") else re.sub(r"(?<![sui])s$", "", noun)


def _key_by_name(table: str, columns: Sequence[str]) -> str | None:
    return next((one for one in columns if _letters(one) in ("id", _id_name(table))), None)


def _id_name(table: str) -> str:
    return f"{singular(_letters(table))}id"


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
