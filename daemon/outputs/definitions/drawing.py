"""From a comment and a corrected query to a definition."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from sqlglot import exp

from habitd.daemon.outputs import sql_trees as trees
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.definitions import conditions, wording
from habitd.daemon.outputs.definitions.amending import amended
from habitd.daemon.outputs.definitions.checking import check
from habitd.daemon.outputs.definitions.formulas import spelt_out
from habitd.daemon.outputs.definitions.wording import Wording
from habitd.daemon.outputs.sql import SqlFormat
from habitd.daemon.outputs.sql_guided import GuidedSqlFormat
from habitd.daemon.outputs.sql_schema import Schema, singular
from habitd.daemon.outputs.sql_trees import Node, conjuncts, written
from habitd.store.definitions import Definition


def define(
    comment: str,
    input: str,
    wrong_query: str | None,
    corrected_query: str | None,
    format: SqlFormat,
) -> tuple[Definition, ...]:
    """The definitions that a comment on the answer to `input` makes. Each passes `check`.

    The SQL comes from the corrected query, or else from a comment that spells it out, as
    "x = SUM(y) where z" does, or else from the wrong query and the values that the comment names.
    """
    schema, question = format.schema, Wording.of(input)
    named = wording.defined_terms(comment)
    asked = [(terms, said) for terms, said in named if _is_asked(terms, question)]
    found: dict[str, Definition] = {}
    for terms, sentence in named:
        with suppress(Invalid):
            select = spelt_out(sentence, terms[0], schema)
            _add(found, _Correction(select, schema, sentence).whole(terms), format)
    with suppress(Invalid):
        select, before = (
            _select(corrected_query or wrong_query or "", schema),
            _parts(wrong_query, schema),
        )
        if not corrected_query:
            if any(map(question.find, found)) or not isinstance(format, GuidedSqlFormat):
                raise Invalid("there is nothing more to draw")
            wrong, select = select, amended(select, comment, question, format)
            if select == wrong:
                raise Invalid("the comment names no change")
        # "Amounts are cents" describes a column, and defines no word.
        columns = Wording.of(" ".join(conditions.column_names(select)))
        own = [one for one in asked if not columns.find(one[0][0])]
        subjects = {sentence: terms for terms, sentence in reversed(own)}
        for sentence, terms in subjects.items() or [(comment, ())]:
            several = len(subjects) > 1
            correction = _Correction(select, schema, sentence if several else comment, before)
            with suppress(Invalid):
                _add(found, correction.definition(terms, question, only_said=several), format)
    return tuple(found.values())


@dataclass(frozen=True)
class _Correction:
    select: exp.Select
    schema: Schema
    comment: str
    before: Sequence[Node] = ()  # the conditions and measures of the wrong query

    def whole(self, terms: tuple[str, ...]) -> Definition:
        """All of the query as the meaning of the terms."""
        item = self.select.expressions[0]
        return self._record(terms, None if item.is_star else _unaliased(item), self._conditions())

    def definition(self, terms: tuple[str, ...], question: Wording, only_said: bool) -> Definition:
        """Without `terms`, the question's first words that the query does not explain are one."""
        said, guessed = Wording.of(self.comment), not terms
        if terms and not any(map(question.find, terms)):
            terms = (*terms, terms[0].rpartition(" ")[0])
        rest = question.without(terms)
        filters = [one for one in self._conditions() if self._defines(one, rest, only_said)]
        terms = terms or self._term_in(question, filters)
        measure = self._measure(terms[0], question)
        if guessed:  # so the comment must at least speak of something that the correction changed
            changed = [one for one in (measure, *filters) if one and not self._was_there(one)]
            if not any(_speaks_of(said, one) for one in changed):
                raise Invalid("the comment does not explain the correction")
        return self._record(terms, measure, filters)

    def _conditions(self) -> list[Node]:
        joins = self.select.args.get("joins") or ()
        clauses = [self.select.args.get("where"), self.select.args.get("having")]
        parts = [*clauses, *(join.args.get("on") for join in joins)]
        found = (one for part in parts for one in conjuncts(part))
        return [one for one in found if not trees.is_join(one) and one != exp.true()]

    def _defines(self, condition: Node, question: Wording, only_said: bool) -> bool:
        """Whether the condition belongs to the definition, and not just to this question."""
        said, values = Wording.of(self.comment), trees.literals(condition)
        stated = conditions.states_value(said, condition)
        if conditions.asks_for(question, condition):
            # By chance, a question may have the definition's number, or another time.
            by_chance = not any(one.is_string for one in values) or conditions.is_dated(condition)
            unasked = not conditions.states_value(question, condition)
            return stated and by_chance and (unasked or not self._was_there(condition))
        if stated or conditions.names_column(said, condition):
            return True
        # The question may name a value in another language, as in "aus Österreich".
        proper = any(one.name[:1].isupper() for one in values)
        placed = any(
            question.before(question.said[at]) in wording.PLACING for at in question.content
        )
        return not (only_said or (proper and placed) or self._was_there(condition, placed))

    def _was_there(self, node: Node, counts: bool = True) -> bool:
        return counts and any(trees.alike(node, one) for one in self.before)

    def _term_in(self, question: Wording, filters: Sequence[Node]) -> tuple[str, ...]:
        asked = [one for one in self._conditions() if one not in filters]
        rest = question.without(value.name for one in asked for value in trees.literals(one))
        names = [*self.schema.tables, *conditions.column_names(self.select)]
        unknown = rest.without(word for name in names for word in wording.name_words(name))
        if not (places := unknown.content or rest.content[:1]):
            raise Invalid("the question has no word to define")
        run = [*takewhile(places.__contains__, range(places[0], len(rest.said)))]
        noun = [at for at in [run[-1] + 1] if at in rest.content]
        return (" ".join(rest.said[at] for at in run + noun),)

    def _measure(self, term: str, question: Wording) -> Node | None:
        """The computed item of the query, if that is what the term stands for."""
        said, rest = Wording.of(self.comment).without([term]), question.without([term])
        order = self.select.args.get("order")
        items = [
            *self.select.expressions,
            *(key.this for key in (order.expressions if order else ())),
        ]
        computed = [one for one in map(_unaliased, items) if trees.is_computed(one)]
        if not computed:
            return None
        measure = max(computed, key=lambda one: (_speaks_of(said, one), not one.find(exp.Count)))
        scaled = bool(measure.find(exp.Div)) and _speaks_of(said, measure)
        formula = scaled or said.has(wording.ARITHMETIC | wording.AVERAGE)
        if isinstance(measure, exp.Count):
            counted = said.has({"number", "anzahl", "zahl", "distinct"})
            return measure if counted and not wording.describes_rows(self.comment) else None
        of_rows = self._table_named(term) or wording.describes_rows(self.comment)
        asked_apart = conditions.names_column(rest, measure) or rest.has(
            wording.ARITHMETIC - {"total"}
        )
        placed = question.before(term) in wording.PLACING
        if (of_rows and (placed or asked_apart or not formula)) or (placed and not formula):
            return None
        for call in trees.aggregates(measure)[:1]:  # "average margin" defines only the margin
            asks = wording.AVERAGE if isinstance(call, exp.Avg) else wording.EXTREME
            if (
                isinstance(call, exp.Avg | exp.Max | exp.Min)
                and rest.has(asks)
                and not said.has(asks)
            ):
                return call.this if call is measure else _unwrapped(measure, call)
        return measure

    def _table_named(self, term: str) -> str | None:
        noun = Wording.of(term.split()[-1])
        return next((name for name in self.schema.tables if noun.find(singular(name))), None)

    def _record(
        self, terms: tuple[str, ...], measure: Node | None, filters: Sequence[Node]
    ) -> Definition:
        select, schema = self.select, self.schema
        if not measure and " " in terms[0] and self._table_named(terms[0]):
            modifier = terms[0].rpartition(" ")[0]  # for "which customers are active"
            terms = tuple(dict.fromkeys((*terms, modifier)))
        if not measure and filters and (members := self._membership(terms[0], filters)):
            return Definition(terms=terms, tables=members[:1], filters=members[1:])
        filters = [one for one in filters if not one.find_ancestor(exp.Having)]
        parts = [one for one in (measure, *filters) if one]
        used = [s.name for one in parts for _, s in trees.columns_from(select, one, schema)]
        if not used or (measure and any(call.this.is_star for call in trees.aggregates(measure))):
            used.insert(0, trees.sources(select)[0].name)
        names = tuple(dict.fromkeys(schema.table(name) or name for name in used))
        links = (trees.requalified(select, one, schema) for one in trees.own(select, exp.EQ))
        joins = [one for one in links if trees.is_join(one)]
        joins = [one for one in joins if {one.this.table, one.expression.table} <= {*names}]
        return Definition(
            terms=terms,
            tables=names,
            measure=written(trees.requalified(select, measure, schema)) if measure else None,
            filters=tuple(written(trees.requalified(select, one, schema)) for one in filters),
            joins=tuple(map(written, joins)),
        )

    def _membership(self, term: str, filters: Sequence[Node]) -> tuple[str, str] | None:
        """A table and a filter `key IN (...)`, if the filters count or test its rows' children.

        A join would repeat each row for each child, and a HAVING would fix the grouping.
        """
        select, schema = self.select, self.schema
        having = [one for one in filters if one.find_ancestor(exp.Having)]
        grouped = select.args.get("group") if having else None
        shown = [*trees.columns_from(select, grouped or select.expressions[0], schema)]
        column, source = shown[0] if shown else (None, trees.sources(select)[0])
        source = trees.tables(select).get((self._table_named(term) or "").lower(), source)
        table = schema.table(source.name) or source.name
        key = member = schema.keys.get(table, "rowid")
        for link in schema.links:
            if column and (link.table, link.column.lower()) == (table, column.name.lower()):
                table, key, member = link.parent, link.key, link.column
        tested = {s.name.lower() for f in filters for _, s in trees.columns_from(select, f, schema)}
        parents = {link.parent.lower() for link in schema.links if link.table == table}
        if not having and tested <= {table.lower(), *parents}:
            return None
        inner = exp.select(exp.column(member, source.alias_or_name))
        inner.set("from_", select.args["from_"].copy())
        inner.set("joins", [join.copy() for join in select.args.get("joins") or ()])
        where = conjuncts(select.args.get("where"))
        trees.set_conditions(
            inner, "where", [c.copy() for c in where if c in filters or trees.is_join(c)]
        )
        if having:
            items = {item.alias: item.unalias() for item in select.expressions if item.alias}
            inner.group_by(inner.expressions[0].copy(), copy=False)
            trees.set_conditions(inner, "having", [one.copy() for one in having])
            for alias in trees.own(inner.args["having"], exp.Column):
                alias.replace(items.get(alias.sql(), alias).copy())
        return table, written(exp.column(key, table).isin(query=inner))


def _is_asked(terms: Sequence[str], question: Wording) -> bool:
    """Whether the question has all words of a term, in any order."""
    return any(all(map(question.find, term.split())) for term in terms)


def _add(found: dict[str, Definition], definition: Definition, format: SqlFormat) -> None:
    check(definition, format)
    found[definition.terms[0]] = definition


def _select(query: str, schema: Schema) -> exp.Select:
    """The outermost SELECT that reads the database's own tables."""
    tree = trees.parse(query, schema)
    temporary = {one.alias.lower() for one in tree.find_all(exp.CTE)}
    for select in tree.find_all(exp.Select):
        if trees.tables(select).keys() - temporary:
            return select
    raise Invalid("it reads no table")


def _parts(query: str | None, schema: Schema) -> list[Node]:
    with suppress(Invalid):
        select = _select(query or "", schema)
        return [*conjuncts(select.args.get("where")), *map(_unaliased, select.expressions)]
    return []


def _speaks_of(comment: Wording, node: Node) -> bool:
    in_cents = node.find(exp.Div) and comment.has({"cent", "cents", "euro", "euros", "dollars"})
    stated = conditions.states_value(comment, node) or conditions.names_column(comment, node)
    restricts = isinstance(node, exp.Predicate | exp.Not) and comment.has(wording.RESTRICTING)
    return bool(in_cents or stated or restricts)


def _unaliased(item: Node) -> Node:
    return item.this if isinstance(item, exp.Alias) else item


def _unwrapped(measure: Node, call: Node) -> Node:
    """Puts the argument of `call` in its place, within the measure."""
    call.replace(exp.paren(call.this) if isinstance(call.this, exp.Binary) else call.this)
    return measure
