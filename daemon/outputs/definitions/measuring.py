"""Putting a definition's measure where a query has the model's guess at it."""

from dataclasses import dataclass

from sqlglot import exp

from habitd.daemon.outputs import sql_trees as trees
from habitd.daemon.outputs.definitions import conditions, wording
from habitd.daemon.outputs.definitions.wording import Wording
from habitd.daemon.outputs.sql_schema import Schema
from habitd.daemon.outputs.sql_trees import Node, conjuncts

_COMPARISON = exp.GT | exp.GTE | exp.LT | exp.LTE | exp.Between


@dataclass(frozen=True)
class Measuring:
    measure: Node
    term: str
    question: Wording
    schema: Schema

    def guesses(self, select: exp.Select) -> list[Node]:
        """The expressions that stand for the measure: an item, sort keys and compared values."""
        items = [_within_rounding(item.unalias(), self.measure) for item in select.expressions]
        best = max(items, key=self._likeness)
        order = select.args.get("order")
        keys = [key.this for key in order.expressions] if order else []
        tested = [one.this for one in self._comparisons(select)]
        others = [one for one in (*keys, *tested) if not _is_alias(one)]
        least = max(1, min(2, max(map(self._likeness, [best, *others]))))
        return [one for one in (best, *others) if self._likeness(one) >= least]

    def rank_by_extreme(self, select: exp.Select) -> None:
        """Turns `x = (SELECT MAX(x) ...)`, or MAX(x) beside a name, into ORDER BY and LIMIT 1."""
        if select.args.get("order") or not self._follows(wording.EXTREME):
            return
        where = conjuncts(select.args.get("where"))
        tests = [one for one in where if isinstance(one, exp.EQ) and one.find(exp.Max, exp.Min)]
        named = any(not trees.aggregates(item) for item in select.expressions)
        for place in [*tests, *(select.expressions if named else ())]:
            if call := place.find(exp.Max, exp.Min):
                key = place.this if place in tests else call
                descending = isinstance(call, exp.Max)
                order = exp.Ordered(
                    this=key.copy(), desc=descending or None, nulls_first=not descending
                )
                select.order_by(order, copy=False).limit(1, copy=False)
                trees.set_conditions(select, "where", [one for one in where if one is not place])
                return

    def replace(self, select: exp.Select, guesses: list[Node], measure: Node) -> None:
        """`measure` has the names that `select` gives its tables."""
        items = [item for item in select.expressions if not _holds(item, guesses)]
        labels = [item.unalias() for item in items if not trees.aggregates(item)]
        tests = [one for one in conjuncts(select.args.get("where")) if _holds(one, guesses)]
        # Where single rows are listed or counted, a sum is taken of each row alone.
        counts_rows = tests and not labels and items and not select.args.get("group")
        by_row = bool(counts_rows) or any(label.is_star for label in labels)
        for guess in guesses:
            new = self._in_place_of(guess, measure.copy(), bool(labels), by_row)
            if not trees.alike(guess, new):
                guess.replace(new)
        if moved := [one for one in tests if trees.aggregates(one)]:
            where, having = (conjuncts(select.args.get(name)) for name in ("where", "having"))
            trees.set_conditions(select, "where", [one for one in where if one not in moved])
            trees.set_conditions(select, "having", having + moved)
        if labels and not by_row and trees.aggregates(select) and not select.args.get("group"):
            select.group_by(*(label.copy() for label in labels), copy=False)

    def _in_place_of(self, guess: Node, measure: Node, labelled: bool, by_row: bool) -> Node:
        """The measure, with the guess's AVG, MAX or MIN if the question asks for that."""
        theirs, ours = next(iter(trees.aggregates(guess)), None), trees.aggregates(measure)
        select, rest = guess.parent_select, self.question.without([self.term])
        nested = select and select.parent_select
        kind: type[exp.AggFunc] | None = None
        averaged = isinstance(theirs, exp.Avg) and rest.has(wording.AVERAGE)
        if (averaged or self._follows(wording.AVERAGE)) and not nested:
            kind = exp.Avg
        elif isinstance(theirs, exp.Max | exp.Min) and self._follows(wording.EXTREME):
            kind = None if labelled else type(theirs)
        if not ours:
            grouped = select and select.args.get("group")
            summed = theirs and (isinstance(theirs, exp.Sum) or grouped or not labelled)
            kind = kind or (exp.Sum if summed else None)
            return kind(this=measure) if kind else measure
        if len(ours) > 1 or not isinstance(ours[0], exp.Sum) or not (kind or by_row):
            return measure
        new = kind(this=ours[0].this) if kind else exp.paren(ours[0].this)
        return measure.transform(lambda node: new if node is ours[0] else node, copy=False)

    def _comparisons(self, select: exp.Select) -> list[Node]:
        """Those of HAVING, and those of WHERE if the question compares the term itself."""
        found = conjuncts(select.args.get("having"))
        place, said = self.question.find(self.term) or range(0), self.question.said
        after = [word for word in said[place.stop :] if word not in ("of", "is", "von")][:2]
        after = after[1:] if after[:1] == ["at"] else after[:1]
        before = said[max(place.start - 4, 0) : place.start]
        if wording.COMPARING.intersection(after) or any(map(str.isdigit, before)):
            found += conjuncts(select.args.get("where"))
        return [
            one for one in found if isinstance(one, _COMPARISON) and not conditions.is_dated(one)
        ]

    def _likeness(self, node: Node) -> int:
        """From 0, for an expression that cannot be meant as the measure, to 4."""
        columns = trees.own(node, exp.Column)
        names = [node.parent.alias if node.parent else "", *(one.name for one in columns)]
        calls = trees.aggregates(node)
        rest = self.question.without([self.term])
        if trees.alike(node, self.measure):
            return 4
        if calls and all(isinstance(call, exp.Count) for call in calls):
            counts = self.question.before(self.term) in wording.COUNTING
            return int(counts or not rest.has(wording.COUNTING))
        if any(map(Wording.of(self.term).names, names)) and (calls or self._is_made_up(node)):
            return 3
        if conditions.column_names(node) & conditions.column_names(self.measure):
            counted = self.measure.find(exp.Count) and not calls
            return 0 if counted else 1 if conditions.names_column(rest, node) else 3
        if calls or self._is_made_up(node):
            return 1 if conditions.names_column(rest, node) else 2
        select = node.parent_select if node.is_star else None
        return int(bool(select and select.expressions == [node] and not select.args.get("order")))

    def _is_made_up(self, node: Node) -> bool:
        return any(trees.is_made_up(one, self.schema) for one in trees.own(node, exp.Column))

    def _follows(self, any_of: frozenset[str]) -> bool:
        return self.question.without(["total"]).before(self.term) in any_of


def _is_alias(node: Node) -> bool:
    return isinstance(node, exp.Column) and trees.is_alias(node)


def _holds(node: Node, parts: list[Node]) -> bool:
    return any(one is part for one in node.walk() for part in parts)


def _within_rounding(item: Node, measure: Node) -> Node:
    wraps = isinstance(item, exp.Round | exp.Coalesce) and type(item) is not type(measure)
    return _within_rounding(item.this, measure) if wraps else item
