"""SQL for a known database, which guides the model before, while and after it writes."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import date

from sqlglot import exp

from habitd.daemon.outputs import sql_joins, sql_trees
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.schema_grammar import compiles
from habitd.daemon.outputs.sql import (
    Database,
    SqlFormat,
    as_literal,
    compared_literals,
    with_literals,
)
from habitd.daemon.outputs.sql_dates import date_hint
from habitd.daemon.outputs.sql_grammar import aliases_in, query_grammar
from habitd.daemon.outputs.sql_schema import Schema, singular
from habitd.daemon.outputs.sql_values import Column, ValueCache
from habitd.daemon.text import unslug
from habitd.store.experience import Memory
from habitd.store.outputs import Output, Text
from habitd.store.wording import words

MOST_COLUMNS = 2000  # beyond which the grammar admits any name
MOST_HINTS = 4  # of each kind

_GROUPING = re.compile(r"\b(per|by|each|every|pro|je|nach) \w+")


class GuidedSqlFormat(SqlFormat):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.values = ValueCache(database)

    def hints(self, question: str, today: date, *, values: bool = True) -> list[str]:
        """Lines for the prompt, the most useful first: dates, values, joins and enumerations."""
        schema, known = self.schema, self.values.get() if values and question else None
        mentioned = known.mentioned(question) if known else []
        holders: dict[str, list[Column]] = {}
        for column, text in mentioned:
            holders.setdefault(text, []).append(column)
        said = _nouns(question[:2000])
        ungrouped = _GROUPING.sub("", said)  # a model would filter by the values of a group
        having = [[column.table for column in columns] for columns in holders.values()]
        having += _tables_of_named_columns(schema, said)
        needed = [table for table in schema.tables if _is_named(table, said)]
        needed += [tables[0] for tables in having if len({*tables}) == 1]
        kinds = (
            filter(None, [date_hint(question, today)]),
            (
                f"{as_literal(text)} is a value of {_listed(held)}."
                for text, held in holders.items()
            ),
            (f"Join on {link}." for link in _joins(schema, needed)),
            (
                f"{_listed([column])} is one of {', '.join(map(as_literal, texts))}."
                for column, texts in (known.enumerations.items() if known else ())
                if _is_named(column.name, ungrouped) and column not in dict(mentioned)
            ),
        )
        return [line for lines in kinds for line in [*lines][:MOST_HINTS]]

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        """`known` are queries whose aliases the answer may use."""
        schema = self.schema
        if 0 < sum(map(len, schema.tables.values())) <= MOST_COLUMNS:
            aliases = {one for one in aliases_in(known) if not schema.table(one)}
            if compiles(f"start: answer\n{(rules := query_grammar(schema, aliases))}"):
                return rules
        return super().grammar(known, rejected)

    def read(self, text: str) -> Output:
        """Joins the table of a column that the query's own tables lack, if it then compiles."""
        with suppress(Invalid):
            try:
                self.check(Text(text))
            except Invalid:
                tree = sql_trees.parse(text, self.schema)
                for select in [*tree.find_all(exp.Select)]:
                    sql_joins.follow_keys(select, self.schema)
                    sql_joins.find_columns(select, self.schema)
                return self.check(Text(sql_trees.written(tree)))
        return Text(text)

    def repair(self, input: str, answer: Output, neighbours: Sequence[Memory]) -> Output:
        """Spells each compared text as its column does, unless its columns disagree."""
        known, query = self.values.get(), str(answer)
        pairs = {
            (text, known.spelling(name, text) or text) for name, text in compared_literals(query)
        }
        spellings = Counter(text for text, _ in pairs)
        return Text(with_literals(query, {old: new for old, new in pairs if spellings[old] == 1}))


def _is_named(name: str, said: str) -> bool:
    return f" {_nouns(unslug(name))} " in f" {said} "


def _nouns(text: str) -> str:
    return " ".join(map(singular, words(text)))


def _tables_of_named_columns(schema: Schema, said: str) -> list[list[str]]:
    """For each column that the question names, the tables that have one of that name."""
    tables: dict[str, list[str]] = {}
    for table, columns in schema.tables.items() if schema.links else ():
        for column in columns:
            tables.setdefault(column.lower(), []).append(table)
    return [having for column, having in tables.items() if _is_named(column, said)]


def _joins(schema: Schema, needed: Sequence[str]) -> Iterator[str]:
    """The foreign keys that connect the tables."""
    joined = [*needed[:1]]
    for goal in needed:
        for table, link in schema.path(joined, goal) or ():
            joined.append(table)
            yield str(link)


def _listed(columns: Sequence[Column]) -> str:
    if len(columns) <= 2:
        return " and ".join(f"{column.table}.{column.name}" for column in columns)
    return ", ".join([*dict.fromkeys(column.name for column in columns)][:MOST_HINTS])
