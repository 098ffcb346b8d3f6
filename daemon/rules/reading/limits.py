"""Reads a comparison with a number or a date from a clause."""

import datetime
import re
from dataclasses import dataclass

from habitd.daemon.fields import fields_of
from habitd.daemon.rules.conditions import COMPARE
from habitd.daemon.rules.dates import dates
from habitd.daemon.rules.quantities import AMOUNT, Quantity, in_digits, measure, quantities
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.sentences import any_of
from habitd.store.rules import MONEY, Comparison, Date, Number

_BEFORE_A_NUMBER: dict[Comparison, str] = {
    ">=": any_of("at_least no_less_than from minimum(?:_of)? ab mindestens") + "|>=|≥",
    "<=": any_of("at_most no_more_than not_over up_to max(?:imum)? bis(?:_zu)? höchstens maximal")
    + "|<=|≤",
    ">": any_of(
        "over above exceed(?:s|ing)? beyond past north_of upwards_of über oberhalb(?:_von)?",
        "(?:more|greater|higher|larger|bigger|longer|older|heavier|later|warmer)_than",
        "(?:mehr|größer|höher|länger|älter|schwerer|teurer|wärmer)_als",
    )
    + "|>",
    "<": any_of(
        "under below within unter unterhalb(?:_von)? innerhalb(?:_von)?",
        "(?:less|fewer|lower|smaller|shorter|cheaper|younger|colder)_than",
        "(?:weniger|kleiner|niedriger|kürzer|billiger|jünger|kälter)_als",
    )
    + "|<",
    "=": any_of("exactly genau"),
}
_AFTER_A_NUMBER: dict[Comparison, str] = {
    ">=": r"\+|(?:or|and|oder|und) (?:more|up|above|over|higher|longer|older|mehr|höher|länger)\b",
    "<=": r"(?:or|and|oder|und) (?:less|fewer|under|below|lower|worse|weniger|darunter)\b",
}
_BEFORE_A_DATE: dict[Comparison, str] = {
    "<": any_of("before (?:earlier|older)_than prior_to pre vor(?:_dem)? älter_als") + "|<",
    ">": any_of("after (?:later|newer)_than past nach(?:_dem)?") + "|>",
    ">=": any_of("on_or_after since from starting ab(?:_dem)? seit(?:_dem)?"),
    "<=": any_of("on_or_before until till by up_to bis(?:_zum)?"),
    "=": any_of("on am"),
}
_BETWEEN = r"\b(?:between|zwischen) (\W?\d[\d.,]*)( \w+)? (?:and|und) (\W?\d[\d.,]*)( ?[^\s,]+)?"
_NO_UNIT = any_of("or and is are go goes to in of need needs oder und ist geht an liegt hat")
_AGE = any_of("older ago alt älter her zurück")


@dataclass(frozen=True)
class Limit:
    alternatives: list[list[Number | Date]]  # any one, with all of its parts
    rest: str  # the clause without it


def find(clause: str, case: Case) -> Limit | None:
    clause = in_digits(clause)
    if between := re.search(_BETWEEN, clause, re.I):
        low, own, high, unit = between.groups("")
        ends = find(f"at least {low}{own or unit}", case), find(f"at most {high}{unit}", case)
        if ends[0] and ends[1]:
            pairs = zip(ends[0].alternatives, ends[1].alternatives, strict=False)
            return Limit([one + other for one, other in pairs], clause.replace(between[0], " "))
    return _date(clause, case) or _number(clause, case)


def _date(clause: str, case: Case) -> Limit | None:
    """A month or a year is compared by its first day, or after it by its last."""
    spans = [(one.start, one.end, one.date) for one in dates(clause, case.today)]
    years = re.finditer(r"\b(?:19|20)\d\d\b(?! ?(?:€|eur|usd|dollar))", clause, re.I)
    for start, end, day in spans or [(*y.span(), datetime.date(int(y[0]), 1, 1)) for y in years]:
        if not (found := _comparison(_BEFORE_A_DATE, clause[:start])):
            continue
        op, written = found[0], clause[start:end]
        if op in (">", "<=") and re.fullmatch(r"(\D+)?\d{4}", written):
            later = day + datetime.timedelta(366 if written.isdigit() else 31)
            day = later.replace(day=1) - datetime.timedelta(1)
        value = (day - case.today).days if written.isalpha() else day
        return Limit([[Date(op=op, value=value)]], f"{clause[: found[1]]} {clause[end:]}")
    return None


def _number(clause: str, case: Case) -> Limit | None:
    for one in quantities(clause, ids=True):
        opening = re.sub(r"(?:[€$£¥]|eur|usd|chf) ?$", "", clause[: one.start], flags=re.I)
        tail = re.match(
            rf"(?:[ -]?(?!{_NO_UNIT})(?:[€$£%]|°[cf]?|[^\W\d]+))?", clause[one.end :], re.I
        )
        assert tail
        rest, unit = (
            clause[one.end + tail.end() :],
            one.unit if tail[0] or measure(one.unit) else "",
        )
        op, start = _comparison(_BEFORE_A_NUMBER, opening) or (None, len(opening))
        for trailing, pattern in _AFTER_A_NUMBER.items():
            if found := re.match(rf" ?(?:{pattern})(?: (?!{_NO_UNIT})(\w+))?", rest, re.I):
                op, rest, unit = trailing, rest[found.end() :], unit or found[1] or ""
        if op := op or ("=" if f"{one.value:g}" in fields_of(case.input).values() else None):
            units = [unit] if unit else _implied_units(op, one, clause, case)
            numbers = [Number(op=op, value=one.value, unit=unit) for unit in units]
            alternatives: list[Number | Date] = [*numbers, *_as_age(numbers[0], clause)]
            return Limit([[one] for one in alternatives], f"{clause[:start]} {rest}")
    return None


def _comparison(words: dict[Comparison, str], opening: str) -> tuple[Comparison, int] | None:
    """The longest comparison that the text ends in, and where it starts."""
    found = [
        (match.start(), op)
        for op, pattern in words.items()
        if (match := re.search(rf"(?:{pattern})(?: the)?[ -]?$", opening, re.I))
    ]
    return min(found)[::-1] if found else None


def _implied_units(op: Comparison, limit: Quantity, clause: str, case: Case) -> list[str | None]:
    """The unit of the number in the corrected input that passes the limit."""
    if re.search(any_of(AMOUNT.replace("|", " ")), clause, re.I):
        return [MONEY]
    passing = [q for q in quantities(in_digits(case.input)) if COMPARE[op](q.value, limit.value)]
    measured = [one.unit for one in passing if measure(one.unit)]
    return [*measured[:1]] or ([None] if passing else [None, MONEY])


def _as_age(number: Number, clause: str) -> list[Date]:
    """ "Older than 30 days" is also met by a date that lies so far back."""
    size = measure(number.unit or "")
    if not (size and size[0] == "time" and re.search(_AGE, clause, re.I) and number.op[0] == ">"):
        return []
    days = min(round(number.value * size[1] / 1440), 36_500)
    return [Date(op="<" if number.op == ">" else "<=", value=-days)]
