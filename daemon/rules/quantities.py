"""Finds the numbers in a text with their units, and tells them from ids, dates and clock times."""

import datetime
import re
from dataclasses import dataclass

from text_to_num import alpha2digit

from habitd.daemon.rules.dates import dates
from habitd.daemon.rules.terms import stem
from habitd.store.rules import MONEY
from habitd.store.wording import fold

_CURRENCY = r"[€$£¥]|(?:eur|euros?|usd|dollars?|gbp|pounds?|chf|franken|francs?|bucks|quid)\b"
_MEASURES = {  # each with what it measures, and its size
    r"s|secs?|seconds?|sekunden?": ("time", 1 / 60),
    r"mins?|minutes?|minuten": ("time", 1),
    r"h|hrs?|hours?|std|stunden?": ("time", 60),
    r"days?|tag(?:en?)?|nights?|n[aä]chte?n?": ("time", 1440),
    r"weeks?|wochen?": ("time", 7 * 1440),
    r"months?|monat(?:en?)?": ("time", 30 * 1440),
    r"years?|jahr(?:en?)?": ("time", 365 * 1440),
    r"g|gramm?s?": ("mass", 1),
    r"kg|kilos?|kilogramm?s?": ("mass", 1000),
    r"lbs?": ("mass", 453.6),
    r"cm": ("length", 0.01),
    r"m|met(?:er|re)s?": ("length", 1),
    r"km|kilomet(?:er|re)s?": ("length", 1000),
    r"mb": ("data", 1),
    r"gb": ("data", 1000),
    r"tb": ("data", 10**6),
    r"%|percent|prozent": ("share", 1),
    r"°[cf]?|degrees?|grad": ("degrees", 1),
    r"[ap]m|uhr|o'clock": ("clock", 1),
}
_SCALES = {"k": 1e3, "tsd": 1e3, "grand": 1e3, "mio": 1e6, "million": 1e6, "millionen": 1e6}
AMOUNT = r"amounts?|totals?|sums?|prices?|costs?|values?|worth|betr[aä]g\w*|summen?|preise?|wert"
_ID = r"#|\b(?:no|nr|number|\w*nummer|id|ref|invoice|ticket|room|zimmer|raum|rechnung)"
_IN = r"\b(?:in|since|from|of|year|seit|von|Jahr) $"  # before a year
_NUMBERED = "order|case|account|bestellung|auftrag"  # with four digits or more
_QUANTITY = re.compile(
    rf"(?P<before>(?:{_CURRENCY}) ?)?(?:(?<=[€$£¥])|(?<![\w.,:/-]))(?P<digits>-?(?:"
    r"\d{1,3}(?:[,.'\u00a0\u202f]\d{3})+|\d{1,3}(?: \d00)+\b|\d+)(?:[.,]\d+)?)(?![:/]\d|[.,-]?\d)"
    rf"(?:,-+)?(?: ?(?P<scale>{'|'.join(_SCALES)})\b\.?)?"
    rf"(?P<gap>[ -]?)(?P<after>{_CURRENCY}|%|°[cf]?|[^\W\d]+)?",
    re.I,
)


@dataclass(frozen=True)
class Quantity:
    start: int  # of its digits
    end: int
    value: float
    unit: str  # MONEY, a measure as written, the next word, or ""


def in_digits(text: str) -> str:
    """The text with English and German number words as digits. "One" alone is seldom a number."""
    text = re.sub(r"\ban? (?=hundred|thousand|hour\b|day\b|week\b|month\b|year\b)", "one ", text)
    text = re.sub(r"\bone (?=hour|day|week|month|year)", "1 ", text)
    return str(alpha2digit(alpha2digit(text, "en", 2), "de", 2))


def quantities(text: str, *, ids: bool = False) -> list[Quantity]:
    """With `ids`, also the numbers that look like an id or a year."""
    dated = {
        at for one in dates(text, datetime.date(2000, 1, 1)) for at in range(one.start, one.end)
    }
    text = re.sub(rf"(?<=\d)-(?=[\d.,]+ ?(?:{_CURRENCY}))", "~", text, flags=re.I)  # a range
    found = (_quantity(text, match, ids=ids) for match in _QUANTITY.finditer(text))
    return [one for one in found if one and one.start not in dated]


def measure(unit: str) -> tuple[str, float] | None:
    """What a unit measures, and its size. None for a thing that is counted."""
    if unit == MONEY or re.fullmatch(_CURRENCY, unit, re.I):
        return MONEY, 1
    return next((one for name, one in _MEASURES.items() if re.fullmatch(name, unit, re.I)), None)


def in_unit(found: list[Quantity], unit: str | None) -> list[tuple[Quantity, float]]:
    """The quantities that can be compared with one in this unit, each with its value in it.

    A count is of the thing itself if the text counts that, and else of anything.
    """
    if wanted := unit and measure(unit):
        sized = ((one, measure(one.unit)) for one in found)
        return [(one, one.value * m[1] / wanted[1]) for one, m in sized if m and m[0] == wanted[0]]
    counts = [one for one in found if not measure(one.unit)]
    named = [one for one in counts if unit and stem(fold(one.unit)) == stem(fold(unit))]
    return [(one, one.value) for one in named or counts]


def _quantity(text: str, match: re.Match[str], *, ids: bool) -> Quantity | None:
    before, unit = text[max(match.start() - 40, 0) : match.start()], match["after"] or ""
    measured = measure(MONEY if match["before"] else unit)
    priced = re.search(rf"\b(?:{AMOUNT})\b\W*(?:(?:of|is|was|von|ist|beträgt) )?$", before, re.I)
    if (measured and measured[0] == MONEY) or (priced and not measured):
        unit = MONEY
    elif not (measured or ids) and (
        re.search(rf"(?:{_ID})[.: ]*$", before, re.I)
        or (re.search(rf". (?:{_NUMBERED}) $", before, re.I) and match["digits"][3:].isdigit())
        or (unit and not match["gap"] and unit != "x")  # as in 4711A
        or re.fullmatch(r"0\d+|\d{7,}", match["digits"])  # a code
        or (
            re.fullmatch(r"(?:19|20)\d\d", match["digits"]) and (not unit or re.search(_IN, before))
        )
    ):
        return None
    value = _value(match["digits"]) * _SCALES.get((match["scale"] or "").casefold(), 1)
    return Quantity(
        match.start("digits"), max(match.end("digits"), match.end("scale")), value, unit
    )


def _value(digits: str) -> float:
    """A last separator is the decimal one, unless just three digits follow it: 1.200 is 1200."""
    parts = re.fullmatch(r"(.*)[.,](\d\d?|\d{4,})|(-?0)[.,](\d+)", digits)
    whole, fraction = filter(None, parts.groups()) if parts else (digits, "0")
    return float(f"{re.sub('[^0-9-]', '', whole) or 0}.{fraction}")
