"""Finds the dates in a text, as English and German write them."""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

_MONTHS = (
    "jan(?:uary?)?|jänner",
    "feb(?:ruary?)?",
    "mar(?:ch)?|märz?",
    "apr(?:il)?",
    "may|mai",
    "jun[ei]?",
    "jul[yi]?",
    "aug(?:ust)?",
    "sep(?:t|tember)?",
    "o[ck]t(?:ober)?",
    "nov(?:ember)?",
    "de[cz](?:ember)?",
)
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1, "gestern": -1, "heute": 0}
_NAME, _DAY = rf"(?P<name>{'|'.join(_MONTHS)})\b\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:,? (?P<year>(?:19|20)\d\d))?"
_SPELLINGS = (
    r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?:T[\d:]+)?",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4}|\d\d)",
    r"(?:(?<=[av][mo] )|(?<=vom )|(?<=zum )|(?<=dem ))(?P<day>\d\d?)\.(?P<month>\d\d?)\.",
    r"(?P<month>0?\d|1[0-2])/(?P<day>\d\d?)/(?P<year>\d{4}|\d\d)",  # the month first, if it can be
    r"(?P<day>\d\d)/(?P<month>\d\d?)/(?P<year>\d{4}|\d\d)",
    rf"{_DAY} (?:of )?{_NAME}{_YEAR}",
    rf"{_NAME} (?:the )?{_DAY}{_YEAR}",
    rf"{_NAME} (?P<year>(?:19|20)\d\d)",
    rf"(?P<relative>{'|'.join(_DAYS_FROM_TODAY)})",
)
_PATTERNS = [re.compile(rf"(?<![\w./-]){one}(?!\w)", re.I) for one in _SPELLINGS]


@dataclass(frozen=True)
class FoundDate:
    start: int
    end: int
    date: datetime.date  # of a month alone, its first day


def dates(text: str, today: datetime.date) -> list[FoundDate]:
    """In the order of the text. A date without a year is the one nearest to today."""
    found: list[FoundDate] = []
    taken = set[int]()
    for match in (match for pattern in _PATTERNS for match in pattern.finditer(text)):
        if taken.isdisjoint(span := range(*match.span())) and (could := [*_read(match, today)]):
            found.append(FoundDate(*match.span(), min(could, key=lambda day: abs(day - today))))
            taken.update(span)
    return sorted(found, key=lambda one: one.start)


def _read(match: re.Match[str], today: datetime.date) -> Iterator[datetime.date]:
    parts = match.groupdict("")
    if "relative" in parts:
        yield today + datetime.timedelta(_DAYS_FROM_TODAY.get(match[0].casefold(), 0))
        return
    named = (n for n, one in enumerate(_MONTHS, 1) if re.fullmatch(one, parts["name"], re.I))
    month, year = int(parts.get("month") or next(named)), parts.get("year")
    for one in [int(year.rjust(4, "0"))] if year else range(today.year - 1, today.year + 2):
        with suppress(ValueError):
            yield datetime.date(one + 2000 * (one < 100), month, int(parts.get("day") or 1))
