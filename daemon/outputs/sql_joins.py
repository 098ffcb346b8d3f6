"""Adding the tables that a query lacks, and removing those that it does not use."""

from collections.abc import Collection

from sqlglot import exp

from habitd.daemon.outputs import sql_trees as trees
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql_schema import Schema


def join(select: exp.Select, table: str, schema: Schema) -> None:
    """Joins the table by the shortest path of foreign keys. Raises Invalid if there is none."""
    path = schema.path(trees.tables(select), table)
    if path is None:
        if next(trees.columns_from(select, select, schema), None):
            raise Invalid(f"no foreign key leads to {table}")
        select.set("joins", None)
        select.from_(exp.table_(table), copy=False)
    for added, link in path or ():
        for column, source in [*trees.columns_from(select, select, schema)]:
            if schema.has(added, column.name) and not trees.is_alias(column):  # or it is ambiguous
                column.set("table", exp.to_identifier(source.alias_or_name))
        names = aliases(select) | {added.lower(): added}
        child = exp.column(link.column, names[link.table.lower()])
        parent = exp.column(link.key, names[link.parent.lower()])
        select.join(exp.table_(added), on=child.eq(parent), copy=False)


def find_columns(select: exp.Select, schema: Schema) -> None:
    """Points each column that its table lacks to the nearest table that has one of its name."""
    for column in trees.own(select, exp.Column):
        if trees.is_made_up(column, schema):
            having = (table for table in schema.tables if schema.has(table, column.name))
            paths = {table: schema.path(trees.tables(select), table) for table in having}
            if steps := {table: len(path) for table, path in paths.items() if path is not None}:
                join(select, nearest := min(steps, key=steps.__getitem__), schema)
                column.set("table", exp.to_identifier(aliases(select)[nearest.lower()]))


def follow_keys(select: exp.Select, schema: Schema) -> None:
    """Corrects a join of two tables on other columns than the one foreign key between them."""
    names = aliases(select)
    real = {alias.lower(): table for table, alias in names.items()}
    for equality in filter(trees.is_join, trees.own(select, exp.EQ)):
        pair = {real.get(side.table.lower()) for side in equality.find_all(exp.Column)}
        links = [one for one in schema.links if {one.table.lower(), one.parent.lower()} == pair]
        if len(links) == 1 and len(pair) == 2 and isinstance(equality.parent, exp.Join):
            child = exp.column(links[0].column, names[links[0].table.lower()])
            parent = exp.column(links[0].key, names[links[0].parent.lower()])
            if {*equality.iter_expressions()} != {child, parent}:
                equality.replace(child.eq(parent))


def prune(select: exp.Select, spare: Collection[str], schema: Schema) -> None:
    """Removes each of the `spare` tables that only its own join refers to."""
    joins: list[exp.Join] = select.args.get("joins") or []
    if not joins or any(one.args.get("using") or one.method for one in joins):
        return
    for table in (one for name, one in trees.tables(select).items() if name in spare):
        first = isinstance(table.parent, exp.From)
        own = joins[0] if first else table.parent
        uses = (c for c, source in trees.columns_from(select, select, schema) if source is table)
        only_joins = own and all(map(trees.is_join, trees.conjuncts(own.args.get("on"))))
        if own and only_joins and all(column.find_ancestor(exp.Join) is own for column in uses):
            own.pop()
            if first:
                table.replace(own.this)
            prune(select, spare, schema)
            return


def aliases(select: exp.Select) -> dict[str, str]:
    """What the query calls each of its tables."""
    return {name: table.alias_or_name for name, table in trees.tables(select).items()}
