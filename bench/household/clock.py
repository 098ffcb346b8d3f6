"""Finds the times, dates and weekdays in a reply."""

import re
from datetime import datetime, timedelta

from household.statements import plain

WEEKDAYS = [
    "monday|montag",
    "tuesday|dienstag",
    "wednesday|mittwoch",
    "thursday|donnerstag",
    "friday|freitag",
    "saturday|samstag",
    "sunday|sonntag",
]
MONTHS = [
    "january|januar",
    "february|februar",
    "march|märz",
    "april",
    "may|mai",
    "june|juni",
    "july|juli",
    "august",
    "september",
    "october|oktober",
    "november",
    "december|dezember",
]
TIME = re.compile(
    r"\b(\d{1,2})(?::(\d\d)(?::\d\d)?|\s*(?:uhr|o'clock)(?:\s+(\d{1,2})\b)?|(?=\s*[ap]\.?m\b))"
    r"\s*(?:([ap])\.?m\b)?"
)


def told(reply: str, now: datetime) -> dict[str, bool]:
    """For each of `time`, `date` and `weekday` that the reply tells, whether it is that of `now`.

    A time may be a minute behind, and on a clock of twelve hours.
    """
    text, moments = plain(reply), (now, now - timedelta(minutes=1))
    found = {
        "time": [any(_is_time(match, one) for one in moments) for match in TIME.finditer(text)],
        "date": [date == (now.month, now.day) for date in _dates(text)],
        "weekday": [
            day == now.weekday() for day, name in enumerate(WEEKDAYS) if re.search(name, text)
        ],
    }
    return {what: all(right) for what, right in found.items() if right}


def _is_time(match: re.Match[str], now: datetime) -> bool:
    hour, minute, half = int(match[1]), int(match[2] or match[3] or 0), match[4]
    hours = (hour % 12 + 12 * (half == "p"),) if half else (hour, hour % 12, hour % 12 + 12)
    return minute == now.minute and now.hour in (hours if hour <= 12 else (hour,))


def _dates(text: str) -> list[tuple[int, int]]:
    """Months and days."""
    dates = [(int(m), int(d)) for m, d in re.findall(r"\b\d{4}-(\d\d)-(\d\d)\b", text)]
    dates += [(int(m), int(d)) for d, m in re.findall(r"\b(\d\d?)\.(\d\d?)\.\d{4}\b", text)]
    day = r"\b(\d\d?)(?:st|nd|rd|th|\.|\b)"
    for month, name in enumerate(MONTHS, 1):
        either = rf"{day} (?:of )?(?:{name})\b|\b(?:{name}) (?:the )?{day}"
        dates += [(month, int(before or after)) for before, after in re.findall(either, text)]
    return dates
