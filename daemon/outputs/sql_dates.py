"""What "last month" and the like mean on a given day, in English and German."""

import re
from datetime import date, timedelta

_UNITS = {
    "day": "days?|tag(?:en?)?",
    "week": "weeks?|wochen?",
    "month": "months?|monat(?:s|en?)?",
    "quarter": "quarters?|quartal(?:s|en?)?",
    "year": "years?|jahr(?:es|en?)?",
}
_SHIFTS = {
    -1: r"last|past|previous|letzte\w?|vorige\w?|vergangene\w?|vor",
    0: r"this|current|diese\w?|laufende\w?|aktuelle\w?",
    1: r"next|coming|nächste\w?|kommende\w?",
}
_DAYS = {-1: "yesterday|gestern", 0: "today|heute", 1: "tomorrow|morgen"}
_PERIOD = re.compile(
    rf"(?i)\b(?P<shift>{'|'.join(_SHIFTS.values())}) ?(?:(?P<count>\d{{1,3}}) )?"
    rf"(?P<unit>{'|'.join(_UNITS.values())})\b|\b(?P<day>{'|'.join(_DAYS.values())})\b"
)
_RELATIVE = re.compile(
    rf"(?i)\b(?:(?:{'|'.join(_UNITS.values())}) (?:ago|old|alt|to date)|overdue|überfällig\w*"
    r"|ytd|recent(?:ly)?|upcoming|kürzlich|(?:last|this|next) (?:\w+day|weekend))\b"
)


def date_hint(question: str, today: date) -> str | None:
    """Today's date, and the days of each period in the question. None if it has no such time."""
    periods = [_described(found, today) for found in _PERIOD.finditer(question)]
    if not periods and not _RELATIVE.search(question):
        return None
    return " ".join([f"Today is {today}.", *filter(None, dict.fromkeys(periods))])


def period(unit: str, shift: int, today: date) -> tuple[date, date]:
    """The first and last day of the calendar period that is `shift` after today's."""
    if unit in ("day", "week"):
        days = 7 if unit == "week" else 1
        first = today + timedelta(days * shift - today.weekday() % days)
        return first, first + timedelta(days - 1)
    months = {"month": 1, "quarter": 3, "year": 12}[unit]
    start = ((today.year * 12 + today.month - 1) // months + shift) * months
    first, after = (date(month // 12, month % 12 + 1, 1) for month in (start, start + months))
    return first, after - timedelta(1)


def _described(found: re.Match[str], today: date) -> str:
    said = found[0].capitalize()
    if day := found["day"]:
        shift = next(n for n, words in _DAYS.items() if re.fullmatch(words, day, re.I))
        return f"{said} is {today + timedelta(shift)}." if shift else ""
    shift = next(n for n, words in _SHIFTS.items() if re.fullmatch(words, found["shift"], re.I))
    unit = next(name for name, words in _UNITS.items() if re.fullmatch(words, found["unit"], re.I))
    if not found["count"]:
        first, last = period(unit, shift, today)
        return f"{said} is {first.year}." if unit == "year" else f"{said} is {first} to {last}."
    if found["shift"].lower() == "vor":  # "vor 3 Tagen" is a day, and no period
        return ""
    first, last = period(unit, shift * int(found["count"]), today)
    other = min(first + (today - period(unit, 0, today)[0]), last)
    return f"{said} is {min(other, today)} to {max(other, today)}."
