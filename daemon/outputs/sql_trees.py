"""Reading and editing the syntax tree of a query."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql import check_reads_only
from habitd.daemon.outputs.sql_schema import Schema

Node = exp.Expr
Kind = TypeVar("Kind", bound=Node)


def parse(query: str, schema: Schema) -> Node:
    """Raises Invalid. As in SQLite, a text in double quotes that names no column is a string."""
    check_reads_only(query)
    try:
        tree = sqlglot.parse_one(query.rstrip("; \n"), dialect="sqlite")
    except (SqlglotError, RecursionError) as error:
        raise Invalid(f"it is not valid SQL: {str(error).partition('. Line')[0]}") from None
    if not all(select.expressions for select in tree.find_all(exp.Select)):
        raise Invalid("it is not valid SQL: it selects nothing")
    if any(
        one.args.get("joins") and not one.args.get("from_") for one in tree.find_all(exp.Select)
    ):
        raise Invalid("it is not valid SQL: it has JOIN without FROM")
    for column in [*tree.find_all(exp.Column)]:
        compared = isinstance(column.parent, exp.Predicate) and column.arg_key != "this"
        if compared and not column.table and column.this.args.get("quoted"):
            column.replace(
                exp.Literal.string(column.name) if is_made_up(column, schema) else column
            )
    return tree


def written(node: Node) -> str:
    return node.sql(dialect="sqlite", comments=False)


def sources(select: exp.Select) -> list[Node]:
    """The tables and subqueries after FROM and JOIN."""
    clauses = [select.args.get("from_"), *(select.args.get("joins") or ())]
    return [clause.this for clause in clauses if clause]


def tables(select: exp.Select) -> dict[str, exp.Table]:
    """The tables after FROM and JOIN, by their names in lower case. The first of a name counts."""
    found = (one for one in reversed(sources(select)) if isinstance(one, exp.Table))
    return dict(reversed({table.name.lower(): table for table in found}.items()))


def own(node: Node, kind: type[Kind]) -> list[Kind]:
    """The nodes of that kind, without those of subqueries."""
    found = node.dfs(prune=lambda one: one is not node and isinstance(one, exp.Select))
    return [one for one in found if isinstance(one, kind)]


def aggregates(node: Node) -> list[exp.AggFunc]:
    return [one for one in own(node, exp.AggFunc) if not isinstance(one.parent, exp.Window)]


def is_computed(item: Node) -> bool:
    arithmetic = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.DPipe)
    return bool(aggregates(item)) or any(own(item, kind) for kind in arithmetic)


def source_of(column: exp.Column, schema: Schema) -> Node | None:
    """The table or subquery that has the column. One that the schema lacks may have any."""
    select = column.find_ancestor(exp.Select)
    while select:
        named = [s for s in sources(select) if column.table.lower() in ("", _alias(s))]
        having = (one for one in named if schema.has(one.name, column.name) or column.is_star)
        unknown = (one for one in named if not schema.table(one.name))
        if source := next(having, None) or next(unknown, None):
            return source
        select = select.find_ancestor(exp.Select)
    return None


def is_alias(column: exp.Column) -> bool:
    """Whether it stands for an item of its SELECT list, from outside that list."""
    select = column.find_ancestor(exp.Select)
    items = select.expressions if select and not column.table else []
    named = [item for item in items if item.alias.lower() == column.name.lower()]
    return any(all(one is not column for one in item.walk()) for item in named)


def is_made_up(column: exp.Column, schema: Schema) -> bool:
    return not source_of(column, schema) and not is_alias(column)


def conjuncts(condition: Node | None) -> list[Node]:
    """The parts of a condition, or of a WHERE or HAVING clause, that AND joins."""
    if isinstance(condition, exp.Where | exp.Having | exp.Paren):
        return conjuncts(condition.this)
    if isinstance(condition, exp.And):
        return [*conjuncts(condition.this), *conjuncts(condition.expression)]
    return [condition] if condition else []


def set_conditions(select: exp.Select, clause: str, conditions: Iterable[Node]) -> None:
    """Replaces the "where" or "having" clause."""
    kind, parts = exp.Where if clause == "where" else exp.Having, [*conditions]
    select.set(clause, kind(this=exp.and_(*parts, copy=False)) if parts else None)


def is_join(condition: Node) -> bool:
    sides = [*condition.iter_expressions()]
    columns = isinstance(condition, exp.EQ) and all(isinstance(s, exp.Column) for s in sides)
    return columns and condition.this.table != condition.expression.table


def literals(node: Node) -> list[exp.Literal]:
    """The texts and numbers in it, without the formats of dates and the 1 of `SELECT 1`."""
    found = node.find_all(exp.Literal)
    return [
        one for one in found if one.arg_key != "format" and not isinstance(one.parent, exp.Select)
    ]


def columns_from(
    select: exp.Select, node: Node, schema: Schema
) -> Iterator[tuple[exp.Column, Node]]:
    """The columns in `node` that come from the sources of `select`, each with its source."""
    for column in node.find_all(exp.Column):
        if (source := source_of(column, schema)) and source.parent_select is select:
            yield column, source


def requalified(
    select: exp.Select, node: Node, schema: Schema, names: Mapping[str, str] | None = None
) -> Node:
    """A copy of a part of `select`, whose columns have their table's name, or its entry in `names`.

    A subquery's table that would capture such a column gets an alias.
    """
    copy = node.copy()
    twins = {id(old): new for old, new in zip(node.walk(), copy.walk(), strict=True)}
    for column, source in columns_from(select, node, schema):
        name = (names or {}).get(source.name.lower()) or schema.table(source.name) or source.name
        twins[id(column)].set("table", exp.to_identifier(name))
        if (inner := column.find_ancestor(exp.Select)) and inner is not select:
            for rival in (one for one in sources(inner) if _alias(one) == name.lower()):
                alias = exp.to_identifier(f"other_{name}")
                twins[id(rival)].set("alias", exp.TableAlias(this=alias))
                for theirs, origin in columns_from(inner, inner, schema):
                    if origin is rival:
                        twins[id(theirs)].set("table", alias.copy())
    return copy


def alike(one: Node, other: Node) -> bool:
    """Whether two expressions differ at most in the case and the qualifiers of their names."""

    def bare(node: Node) -> Node:
        if isinstance(node, exp.Column):
            return exp.column(node.name.lower())
        return exp.table_(node.name.lower()) if isinstance(node, exp.Table) else node

    return type(one) is type(other) and one.transform(bare) == other.transform(bare)


def _alias(source: Node) -> str:
    return source.alias_or_name.lower()
