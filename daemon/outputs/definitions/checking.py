"""A definition as a query, and whether it is sound."""

from sqlglot import exp

from habitd.daemon.outputs import sql_trees as trees
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql import SqlFormat
from habitd.daemon.outputs.sql_schema import Schema
from habitd.daemon.outputs.sql_trees import Node
from habitd.daemon.text import shorten, unknown
from habitd.store.definitions import Definition
from habitd.store.outputs import Text
from habitd.store.wording import words


def check(definition: Definition, format: SqlFormat) -> None:
    """Raises Invalid unless each part is one expression that only reads columns that exist."""
    schema = format.schema
    if not definition.terms or not all(map(words, definition.terms)):
        raise Invalid("a definition needs terms, each with a word in it")
    if not definition.measure and not definition.filters:
        raise Invalid("a definition needs a measure or a filter")
    if not definition.tables:
        raise Invalid("a definition needs a table")
    for table in definition.tables:
        if schema.tables and not schema.table(table):
            raise Invalid(unknown("table", table, schema.tables))
    select = as_query(definition, schema)
    for part in select.expressions[1 + len(definition.filters) :]:
        if not trees.is_join(part):
            raise Invalid(
                f"the join {shorten(trees.written(part))} must equate two tables' columns"
            )
    for part in select.expressions[1:]:
        if trees.aggregates(part):
            raise Invalid(
                f"the filter {shorten(trees.written(part))} aggregates outside a subquery"
            )
    for column in select.find_all(exp.Column):
        if trees.is_made_up(column, schema):
            known = [f"{t}.{name}" for t, names in schema.tables.items() for name in names]
            raise Invalid(unknown("column", trees.written(column), known))
    format.check(Text(trees.written(select)))


def as_query(definition: Definition, schema: Schema) -> exp.Select:
    """A SELECT from the definition's tables, of its measure or NULL, its filters and its joins."""
    parts = (definition.measure or "NULL", *definition.filters, *definition.joins)
    select = exp.Select(expressions=[_expression(part, schema) for part in parts])
    for table in map(exp.table_, definition.tables):
        (select.join if trees.sources(select) else select.from_)(table, copy=False)
    return select


def _expression(text: str, schema: Schema) -> Node:
    try:
        select = trees.parse(f"SELECT {text}", Schema())
    except Invalid as error:
        raise Invalid(f"{shorten(text)} is not one SQL expression: {error}") from None
    clauses = {name for name, value in select.args.items() if value}
    items: list[Node] = select.expressions
    if clauses != {"expressions"} or len(items) > 1 or isinstance(items[0], exp.Alias | exp.Star):
        raise Invalid(f"{shorten(text)} is not one SQL expression")
    return items[0]
