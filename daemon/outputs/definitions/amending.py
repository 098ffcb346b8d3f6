"""The correction that a comment such as "Exclude refunds; amounts are cents" asks for."""

import re

from sqlglot import exp

from habitd.daemon.outputs import sql_joins
from habitd.daemon.outputs import sql_trees as trees
from habitd.daemon.outputs.definitions import conditions, wording
from habitd.daemon.outputs.definitions.wording import Wording
from habitd.daemon.outputs.sql_guided import GuidedSqlFormat
from habitd.store.wording import COMMON, words

_CLAUSE_END = re.compile(
    r"(?i)[.;,!]|\b(?:but|aber)\b|(?=\b(?:without|excluding|except|ohne|außer)\b)"
)
_STORING = re.compile(r"(?i)\bstored?\b(?=[^.;,]*\bcents?\b)")  # a verb, whatever a column holds
_LEAVING_OUT = wording.EXCLUDING | wording.DROPPING


def amended(
    select: exp.Select, comment: str, question: Wording, format: GuidedSqlFormat
) -> exp.Select:
    """The query with a filter for each enumerated value that only the comment names, in euros
    if the comment speaks of cents."""
    select = select.copy()
    clauses = [
        Wording.of(part.replace("n't", " not"))
        for part in _CLAUSE_END.split(_STORING.sub("", comment))
    ]
    where = trees.conjuncts(select.args.get("where"))
    for column, texts in format.values.get().enumerations.items():
        named = {
            text: clause.has(_LEAVING_OUT)
            for text in texts
            for clause in clauses
            if _names(clause, text) and not question.find(text)
        }
        wanted = [text for text, left_out in named.items() if not left_out]
        if chosen := wanted or [*named]:
            sql_joins.join(select, column.table, format.schema)
            name = exp.column(column.name, sql_joins.aliases(select)[column.table.lower()])
            test: trees.Node = name.isin(*chosen) if wanted else name.isin(*chosen).not_()
            if len(chosen) == 1:
                test = name.eq(chosen[0]) if wanted else name.neq(chosen[0])
            others = [c for c in where if column.name.lower() not in conditions.column_names(c)]
            trees.set_conditions(select, "where", where := [*others, test])
    if Wording.of(comment).has({"cent", "cents"}):
        for item in select.expressions:
            call = next(iter(trees.aggregates(item)), None)
            if call and not isinstance(call, exp.Count) and not item.find(exp.Div):
                call.replace(
                    exp.Div(
                        this=call.copy(),
                        expression=exp.Literal.number("100.0"),
                        typed=True,
                        safe=True,
                    )
                )
    return select


def _names(clause: Wording, text: str) -> bool:
    """Whether it leaves out the value, as "no refunds" does, or has just that word."""
    exactly = f" {' '.join(words(text))} " in f" {' '.join(clause.said)} "
    restricts = clause.has(wording.RESTRICTING) and clause.find(text)
    return bool(restricts or exactly) and not COMMON.issuperset(words(text))
