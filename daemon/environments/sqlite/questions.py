"""The plain questions that a database can answer, in English, each with its query."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from habitd.daemon.environments.sqlite.survey import Column, Table, plural, referent

Question = tuple[str, str]

_MEASURES = {  # the last word of a column's name: how much of it, the most, the least
    "length": ("long", "longest", "shortest"),
    "duration": ("long", "longest", "shortest"),
    "area": ("big", "largest", "smallest"),
    "size": ("big", "largest", "smallest"),
    "height": ("tall", "tallest", "shortest"),
    "altitude": ("high", "highest", "lowest"),
    "elevation": ("high", "highest", "lowest"),
    "depth": ("deep", "deepest", "shallowest"),
    "weight": ("heavy", "heaviest", "lightest"),
    "price": ("expensive", "most expensive", "cheapest"),
    "cost": ("expensive", "most expensive", "cheapest"),
    "age": ("old", "oldest", "youngest"),
    "speed": ("fast", "fastest", "slowest"),
    "population": ("populous", "most populous", "least populous"),
}


@dataclass(frozen=True)
class _Group:
    """A column that sorts a table's rows into groups with names."""

    column: Column
    named_by: Column
    noun: str
    preposition: str
    lookup: str = ""  # if the column holds ids: the query for the id, up to its condition


def questions(tables: Sequence[Table]) -> Iterator[Question]:
    """Yields the same questions each time, so that a task can be replayed."""
    rng = random.Random(0)
    for table in tables:
        writer = _QuestionWriter(table, tables, rng)
        yield from writer.about_all()
        yield from writer.about_one()
        for column in (column for column in table.columns if column.numeric):
            yield from writer.about_sums(column)
            yield from writer.about_extremes(column)


class _QuestionWriter:
    def __init__(self, table: Table, tables: Sequence[Table], rng: random.Random) -> None:
        self._table, self._key, self._rng = table, table.key, rng
        # A table's rows may be facts about things that another table lists.
        home = self._key and self._key.words not in table.titles and referent(self._key, tables)
        self._thing, self._own = home.words if home else table.words, not home
        self._things = plural(self._thing)
        self._others = [c for c in table.columns if c not in (self._key, table.id)]
        self._groups = [group for c in self._others if (group := self._group(c, tables))]

    def about_all(self) -> Iterator[Question]:
        key, things = self._key, self._things
        count = f"COUNT({'' if self._own else 'DISTINCT '}{key.sql if key else 1})"
        if self._own:
            yield f"how many {things} are there", self._select(count)
        if self._own and key:
            yield f"list the {things}", self._select(key.sql)
        for group in self._groups:
            among, where = self._among(group)
            if key:
                yield f"what are the {things} {among}", self._select(key.sql, where)
            if group.column.shared:
                among, where = self._among(group)
                yield f"how many {things} are {among}", self._select(count, where)
            if group.column.shared and self._own and not group.lookup:
                most = f" GROUP BY {group.column.sql} ORDER BY COUNT(1) DESC LIMIT 1"
                asked = f"which {group.noun} has the most {things}"
                yield asked, self._select(group.column.sql) + most

    def about_one(self) -> Iterator[Question]:
        for column in self._others if self._key else ():
            assert self._key
            wordings = [f"what is the {self._noun(column)} of {{}}"]
            wordings += [f"how {m[0]} is {{}}" for m in [_measure(column)] if m and column.numeric]
            wordings += [f"which {g.noun} is {{}} in" for g in self._places() if g.column is column]
            for wording in wordings:
                name, where = self._some(self._key)
                yield wording.format(name), self._select(column.sql, where)

    def about_sums(self, column: Column) -> Iterator[Question]:
        for word, function in (("total", "SUM"), ("average", "AVG")):
            asked, what = f"what is the {word} {column.words} of", f"{function}({column.sql})"
            yield f"{asked} all {self._things}", self._select(what)
            for group in (g for g in self._groups if g.column.shared and function == "SUM"):
                among, where = self._among(group)
                yield f"{asked} the {self._things} {among}", self._select(what, where)

    def about_extremes(self, column: Column) -> Iterator[Question]:
        thing, key, words = self._thing, self._key, column.words
        for place, (word, function) in enumerate((("largest", "MAX"), ("smallest", "MIN")), 1):
            top = f"{function}({column.sql})"
            if not key:
                yield f"what is the {word} {words} of any {thing}", self._select(top)
                continue
            extreme = f"{column.sql} = ({self._select(top)})"
            named = [f"the {thing} with the {word} {words}"]
            named += [f"the {measure[place]} {thing}"] if (measure := _measure(column)) else []
            yield f"which {thing} has the {word} {words}", self._select(key.sql, extreme)
            yield f"what is {named[-1]}", self._select(key.sql, extreme)
            for other in self._others:
                asked = f"what is the {self._noun(other)} of {self._rng.choice(named)}"
                yield asked, self._select(other.sql, extreme)
            for group in self._places():
                asked = f"which {group.noun} has {named[-1]}"
                yield asked, self._select(group.column.sql, extreme)
            for group in (group for group in self._groups if group.column.shared):
                among, where = self._among(group)
                within = f"{column.sql} = ({self._select(top, where)})"
                yield f"what is {named[-1]} {among}", self._select(key.sql, within, where)

    def _group(self, column: Column, tables: Sequence[Table]) -> _Group | None:
        other = referent(column, tables)
        if other and other.key and other.id and not column.names:
            lookup = f"SELECT {other.id.sql} FROM {other.sql} WHERE "
            return _Group(column, other.key, other.words, "of", lookup)
        if other and column.shared and other.words != self._thing:
            return _Group(column, column, other.words, "in")
        if column.names:
            return _Group(column, column, column.words, f"with the {column.words}")
        return None

    def _places(self) -> list[_Group]:
        return [group for group in self._groups if group.preposition == "in"]

    def _noun(self, column: Column) -> str:
        return next((g.noun for g in self._places() if g.column is column), column.words)

    def _select(self, what: str, *conditions: str) -> str:
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        return f"SELECT {what} FROM {self._table.sql}{where}"

    def _some(self, column: Column) -> tuple[str, str]:
        """A real value, and the condition that the column has it."""
        name = self._rng.choice(column.names)
        escaped = name.replace("'", "''")
        return name, f"{column.sql} = '{escaped}'"

    def _among(self, group: _Group) -> tuple[str, str]:
        name, where = self._some(group.named_by)
        where = f"{group.column.sql} IN ({group.lookup}{where})" if group.lookup else where
        return f"{group.preposition} {name}", where


def _measure(column: Column) -> tuple[str, str, str] | None:
    return _MEASURES.get(column.words.rpartition(" ")[2])
