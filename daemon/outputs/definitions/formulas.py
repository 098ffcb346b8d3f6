"""The query that a sentence spells out, as in "margin is price minus cost"."""

import re
from contextlib import suppress

from sqlglot import exp

from habitd.daemon.outputs import sql_trees as trees
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.definitions.wording import EXCLUDING, Wording, name_words
from habitd.daemon.outputs.sql import LITERAL
from habitd.daemon.outputs.sql_schema import Schema, singular

_VERB = r"[=:]|\b(?:is|are|means?|as|ist|sind|hei(?:ß|ss)(?:t|en)|bedeutet|meinen? (?:ich|wir))\b:?"
_NUMBER = r"-?\d+(?:\.\d+)?"
_SIGN = r"[<>!]=|<>|[<>=]"
_OPERATORS = {
    r"(?<=\d),(?=\d{3}\b)": "",
    rf"({_NUMBER})( \w+)? (?:or|oder) (?:more|higher|above|mehr)\b": r">= \1\2",
    rf"({_NUMBER})( \w+)? (?:or|oder) (?:less|fewer|lower|below|weniger)\b": r"<= \1\2",
    r"\b(?:at least|no less than|mindestens|ab)\b": ">=",
    r"\b(?:at most|no more than|up to|höchstens)\b": "<=",
    r"\b(?:over|above|(?:more|greater|higher|longer) than|über|(?:mehr|größer) als)\b": ">",
    r"\b(?:under|below|(?:less|fewer|lower) than|unter|(?:weniger|kleiner) als)\b": "<",
    r"\b(?:minus|abzüglich)\b": "-",
    r"\bplus\b": "+",
    r"\b(?:times|multiplied by|mal)\b": "*",
    r"\b(?:divided by|geteilt durch) (\d+)\b(?!\.)": r"/ \1.0",
    r"\b(?:divided by|geteilt durch)\b": "* 1.0 /",
    r"\b(?:with|whose|that|which|who|when|if|mit|deren|wenn|wo|bei denen)\b": "where",
    r"\bund\b": "and",
    r"\boder\b": "or",
    r"\b(?:is not|isn't|ist nicht)\b(?! null)": "<>",
    r"\b(?:is|are|equals|ist|sind)\b(?! (?:not )?null)": "=",
    r"\b(?:the|an?|any|one|those|has|have|takes?|der|die|das|eine[rm]?|ein|always|just)\b": "",
    r"\b(?:sum|total|summe) (?:of|von|aus) (.+?)(?=\s+where\b|\s*/|$)": r"SUM(\1)",
    r"\b(?:average|durchschnitt) (?:of |von )?(.+?)(?=\s+where\b|\s*/|$)": r"AVG(\1)",
    rf"(?:=|\b(?:of|von)\b)\s*(?=(?:{_SIGN})\s)": "",
    rf"\b(?:of|von)\s+(?={_NUMBER})": "= ",
    rf"(^|\b(?:where|and|or))\s*({_SIGN})\s*({_NUMBER})\s+(?:in\s+)?(\w+)": r"\1 \4 \2 \3",
}


def spelt_out(sentence: str, term: str, schema: Schema) -> exp.Select:
    """A SELECT of a measure or of `*`, with conditions. Raises Invalid if a word is left over."""
    body = re.split(_VERB, sentence, maxsplit=1, flags=re.IGNORECASE)[-1].strip(" `")
    for wording in (body, _in_sql(body, term, schema)):
        with suppress(Invalid):
            return _query(wording, sentence, schema)
    return _query(_one_comparison(_in_sql(body, term, schema), term, schema), sentence, schema)


def _one_comparison(body: str, term: str, schema: Schema) -> str:
    """The test in "takes > 5 days to ship", if that names one column and little else."""
    said = Wording.of(body)
    columns = {name for names in schema.tables.values() for name in names if name_words(name)}
    named = [name for name in columns if all(map(said.find, name_words(name)))]
    known = [*term.split(), *schema.tables, *(word for name in named for word in name_words(name))]
    tests = re.findall(rf"(?:{_SIGN})\s*{_NUMBER}", body)
    doubtful = said.has({*EXCLUDING, "and", "or", "euro", "euros", "eur", "dollars"})
    doubtful = doubtful or bool({*"€$£%"} & {*body})  # the column may have another unit
    if len(named) != 1 or len(tests) != 1 or doubtful or len(said.without(known).content) > 1:
        raise Invalid("it is no formula")
    return f"{named[0]} {tests[0]}"


def _in_sql(body: str, term: str, schema: Schema) -> str:
    """Turns words into operators, and drops a leading noun as in "an order with ..."."""
    texts = [found[0] for found in re.finditer(rf"(?<!\w){LITERAL}", body)]
    body = re.sub(rf"(?<!\w){LITERAL}", "§", body.replace("§", ""))
    for column in {name for names in schema.tables.values() for name in names}:
        if len(parts := name_words(column)) > 1:
            body = re.sub(rf"(?i)\b{' '.join(parts)}\b", column.replace("\\", ""), body)
    for words, operator in _OPERATORS.items():
        body = re.sub(words, operator, body, flags=re.IGNORECASE)
    noun, _, rest = body.strip().partition(" ")
    nouns = Wording.of(" ".join([term, *map(singular, schema.tables)]))
    body = rest if nouns.find(noun) and rest.strip().startswith("where") else body
    return re.sub("§", lambda _: texts.pop(0), body).strip().removeprefix("where")


def _query(body: str, sentence: str, schema: Schema) -> exp.Select:
    select = trees.parse(body if body.lower().startswith("select ") else f"SELECT {body}", schema)
    if not isinstance(select, exp.Select) or len(select.expressions) != 1:
        raise Invalid("it is no formula")
    item = select.expressions[0]
    if isinstance(item, exp.Predicate | exp.Connector | exp.Not):
        select.select("*", append=False, copy=False).where(item, copy=False)
    elif not (item.is_star or trees.is_computed(item)) or (
        item.alias and " AS " not in body.upper()
    ):
        raise Invalid("it is no formula")
    if not trees.sources(select):
        select.from_(
            exp.table_(_table_of(trees.own(select, exp.Column), sentence, schema)), copy=False
        )
    return select


def _table_of(columns: list[exp.Column], sentence: str, schema: Schema) -> str:
    fitting = [
        table
        for table in schema.tables
        if all(schema.has(table, one.name) and one.table in ("", table) for one in columns)
    ]
    named = [table for table in fitting if Wording.of(sentence).names(table)] or fitting
    if len(named) != 1:
        raise Invalid("no one table has its columns")
    return named[0]
