"""Making a query use a definition."""

from dataclasses import replace

from sqlglot import exp
from sqlglot.errors import SqlglotError

from habitd.daemon.outputs import sql_joins
from habitd.daemon.outputs import sql_trees as trees
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.definitions import conditions, wording
from habitd.daemon.outputs.definitions.checking import as_query
from habitd.daemon.outputs.definitions.measuring import Measuring
from habitd.daemon.outputs.definitions.wording import Wording
from habitd.daemon.outputs.sql import SqlFormat
from habitd.daemon.outputs.sql_guided import GuidedSqlFormat
from habitd.daemon.outputs.sql_schema import Link
from habitd.daemon.outputs.sql_trees import Node, conjuncts
from habitd.store.definitions import Definition
from habitd.store.outputs import Text


def apply(definition: Definition, input: str, query: str, format: SqlFormat) -> str:
    """The answer to `input`, with the definition's measure and filters in place of its guesses.

    Its other filters, groups, order and limit stay. The query comes back as it is if it uses the
    definition already, or if no valid query results.
    """
    try:
        tree = trees.parse(query, format.schema)
        before = tree.copy()
        if not _Rewriter(definition, input, format).rewrite(tree) or tree == before:
            return query
        return str(format.check(Text(trees.written(tree))))
    except (Invalid, SqlglotError, RecursionError):
        return query


class _Rewriter:
    def __init__(self, definition: Definition, input: str, format: SqlFormat) -> None:
        schema = format.schema
        self._enumerations = (
            format.values.get().enumerations if isinstance(format, GuidedSqlFormat) else {}
        )
        self._tables = [table.lower() for table in definition.tables]
        self._source = as_query(definition, schema)
        measure, *rest = self._source.expressions
        self._filters, joins = rest[: len(definition.filters)], rest[len(definition.filters) :]
        taught = (
            Link(j.this.table, j.this.name, j.expression.table, j.expression.name) for j in joins
        )
        self._schema = replace(schema, links=(*taught, *schema.links))
        self._question = question = Wording.of(input)
        self._term = next(filter(question.find, definition.terms), definition.terms[0])
        self._terms, self._rest = definition.terms, question.without(definition.terms)
        self._measuring = (
            Measuring(measure, self._term, question, schema) if definition.measure else None
        )

    def rewrite(self, tree: Node) -> bool:
        """Edits the tree. Returns whether it found a place for the definition."""
        if self._is_of_something_else(tree):
            return False
        temporary = {one.alias.lower() for one in tree.find_all(exp.CTE)}
        selects = [
            select
            for select in tree.find_all(exp.Select)
            if trees.tables(select).keys() - temporary and not self._is_ours(select)
        ]
        if self._measuring:
            # A plain subquery in WHERE picks rows, as in "the revenue of the dearest product".
            measured = (s for s in selects if not s.find_ancestor(exp.Where) or s.args.get("group"))
            return any([self._measure(select, self._measuring) for select in measured])  # noqa: C419
        reading = [select for select in selects if self._tables[0] in trees.tables(select)]
        for select in reading or selects[:1]:
            if select.root() is tree:  # and was not dropped with an invented condition
                self._restrict(select)
        return bool(selects)

    def _is_of_something_else(self, tree: Node) -> bool:
        """Whether the question has just the "new" of "new order", as in "new customers"."""
        place = self._question.find(self._term)
        nouns = [term.split()[-1] for term in self._terms if term.startswith(f"{self._term} ")]
        if not place or not nouns:
            return False
        if not Wording.of(nouns[0]).names(self._tables[0]):  # as in "low stock"
            return not self._question.find(nouns[0])
        after = Wording.of(" ".join(self._question.said[place.stop :][:1]))
        values = (Wording.of(one.name) for one in trees.literals(tree) if " " in one.name)
        if any(value.find(" ".join([self._term, *after.said])) for value in values):
            return True
        others = [table for table in self._schema.tables if table.lower() != self._tables[0]]
        if any(map(after.names, others)) or self._question.before(self._term) == "how":
            return True
        ours = self._rest.names(self._tables[0])
        return not ours and (bool(after.content) or any(map(self._rest.names, others)))

    def _measure(self, select: exp.Select, measuring: Measuring) -> bool:
        measuring.rank_by_extreme(select)
        if not (guesses := measuring.guesses(select)):
            return False
        holders = [
            guess.replace(exp.Null()) for guess in guesses
        ]  # a guess's columns need no table
        self._join(select)
        for holder, guess in zip(holders, guesses, strict=True):
            holder.replace(guess)
        measuring.replace(select, guesses, self._for(select, measuring.measure))
        self._restrict(select)
        return True

    def _join(self, select: exp.Select) -> None:
        known = self._schema.table
        invented = (
            t for t in trees.tables(select).values() if self._schema.tables and not known(t.name)
        )
        for table in invented:
            if Wording.of(self._term).names(table.name) and self._tables[0] not in trees.tables(
                select
            ):
                table.set("alias", exp.TableAlias(this=exp.to_identifier(table.alias_or_name)))
                table.set("this", exp.to_identifier(known(self._tables[0])))
        for name in self._tables:
            sql_joins.join(select, known(name) or name, self._schema)

    def _restrict(self, select: exp.Select) -> None:
        """Replaces the conditions that guess at the definition with its own."""
        self._join(select)
        sql_joins.follow_keys(select, self._schema)
        explained, unused = not self._unexplained(select), self._unused(select)
        for clause in ("where", "having"):
            old = conjuncts(select.args.get(clause))
            kept = [one for one in old if not self._is_guess(one, explained)]
            if len(kept) < len(old):
                trees.set_conditions(select, clause, kept)
                if clause == "having" and not kept and not self._rest.has(wording.GROUPING):
                    _ungroup(select)
        for condition in self._forgotten(select):
            select.where(condition, copy=False)
        sql_joins.find_columns(select, self._schema)
        where = conjuncts(select.args.get("where"))
        if missing := [one for one in self._wanted(select) if self._lacks(select, one, where)]:
            trees.set_conditions(select, "where", where + missing)
        sql_joins.prune(select, self._spare(select, explained, unused), self._schema)

    def _spare(self, select: exp.Select, explained: bool, unused_before: set[str]) -> set[str]:
        """The tables whose join would only repeat rows, if nothing else refers to them."""
        others = trees.tables(select).keys() - {*self._tables}
        if self._measuring:
            return others
        inner = {t.name.lower() for one in self._filters for t in one.find_all(exp.Table)}
        orphaned = self._unused(select) - unused_before
        unnamed = {name for name in others if not self._rest.names(name)}
        return unnamed if explained else unnamed & (inner | orphaned)

    def _unused(self, select: exp.Select) -> set[str]:
        """The tables that only joins refer to."""
        columns = trees.columns_from(select, select, self._schema)
        used = {table.name.lower() for one, table in columns if not one.find_ancestor(exp.Join)}
        return trees.tables(select).keys() - used

    def _forgotten(self, select: exp.Select) -> list[Node]:
        """A filter for each enumerated value that the question names, and the query leaves out."""
        tree = select.root()
        if len([*tree.find_all(exp.Select)]) > 1 or self._rest.has(wording.EXCLUDING):
            return []
        columns = {name for part in (tree, self._source) for name in conditions.column_names(part)}
        texts = Wording.of(" ".join(one.name for one in trees.literals(tree)))
        found: list[Node] = []
        for column, held in self._enumerations.items():
            asked = [t for t in held if self._rest.find(t) and Wording.of(t).content]
            if len(asked) == 1 and column.name.lower() not in columns and not texts.find(asked[0]):
                found.append(exp.column(column.name).eq(asked[0]))
        return found if len({one.expression for one in found}) == len(found) else []

    def _wanted(self, select: exp.Select) -> list[Node]:
        filters = [self._for(select, one) for one in self._filters]
        negated = not self._measuring and self._question.before(self._term) in wording.EXCLUDING
        outer = select.find_ancestor(exp.Not)  # as in "customers without big orders"
        return [exp.not_(exp.paren(exp.and_(*filters)))] if negated and not outer else filters

    def _lacks(self, select: exp.Select, filter: Node, where: list[Node]) -> bool:
        """Not if the question itself asks for a value of that column: "refunded revenue"."""
        if any(trees.alike(filter, one) for one in trees.own(select, type(filter))):
            return False
        columns = conditions.column_names(filter)
        chosen = (one for one in where if isinstance(one, exp.EQ) and one.expression.is_string)
        rivals = [one for one in chosen if conditions.column_names(one) == columns]
        return not self._measuring or not any(conditions.asks_for(self._rest, r) for r in rivals)

    def _is_guess(self, condition: Node, explained: bool) -> bool:
        """Whether the model wrote it for the term. With `explained`, no other word can be meant."""
        if trees.is_join(condition):
            return False
        if self._has_filter(condition):
            negated = self._question.before(self._term) in wording.EXCLUDING
            plain = any(trees.alike(condition, one) for one in self._filters)
            return (
                negated and plain and not self._measuring and not condition.find_ancestor(exp.Not)
            )
        if any(self._tables[0] in trees.tables(s) for s in condition.find_all(exp.Select)):
            return False  # that subquery gets its own turn
        texts = [one.name for one in trees.literals(condition) if one.is_string]
        columns = conditions.column_names(condition)
        ours = any(columns & conditions.column_names(one) for one in self._filters)
        if conditions.asks_for(self._rest, condition):
            excluded = any(self._rest.before(text) in wording.EXCLUDING for text in texts)
            return ours and excluded and isinstance(condition, exp.EQ)
        term = Wording.of(self._term)
        made_up = self._schema.tables and not all(
            any(self._schema.has(table, name) for table in self._schema.tables) for name in columns
        )
        if (
            ours
            or any(map(term.find, texts))
            or (made_up and not condition.find_ancestor(exp.Having))
        ):
            return True
        compared = conditions.names_column(self._rest, condition) and not texts
        return explained and not compared and bool(trees.literals(condition) or ours)

    def _unexplained(self, select: exp.Select) -> list[int]:
        """The question's words that are not the term, a name in the query or one of its values."""
        shown = [*select.expressions, select.args.get("group"), select.args.get("order")]
        columns = (name for part in filter(None, shown) for name in conditions.column_names(part))
        names = (
            word for name in (*self._schema.tables, *columns) for word in wording.name_words(name)
        )
        values = (one.name for one in trees.literals(select.root()))
        return self._rest.without([*values, *names]).content

    def _has_filter(self, node: Node) -> bool:
        return any(trees.alike(f, one) for f in self._filters for one in trees.own(node, type(f)))

    def _is_ours(self, select: exp.Select) -> bool:
        """Whether it is a subquery of the definition itself."""
        return any(trees.alike(select, one) for one in self._source.find_all(exp.Select))

    def _for(self, select: exp.Select, part: Node) -> Node:
        """A part of the definition, with the names that the query gives its tables."""
        return trees.requalified(self._source, part, self._schema, sql_joins.aliases(select))


def _ungroup(select: exp.Select) -> None:
    """Drops a GROUP BY that served only a HAVING that is gone."""
    counted = [bool(trees.aggregates(item)) for item in select.expressions]
    if all(counted) or not trees.aggregates(select):
        select.set("group", None)
