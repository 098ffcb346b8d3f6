"""What a reader finds in a file: its rows, and what the owner should know of the reading."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from habitd.daemon.text import shorten, storable

LONGEST = 8_000_000  # characters of a row, its unused columns included
TOO_LONG = f"it is longer than the limit of {LONGEST} characters"
MOST_NAMES = 12


class Found(NamedTuple):
    line: int
    row: dict[str, Any]
    from_text: bool = False  # the answer came as text, which may stand for JSON
    fault: str | None = None
    skipped: str | None = None  # why a sound row must not be learnt
    record: int | None = None  # its number in a JSON array, which may be all on one line

    @property
    def place(self) -> str:
        return f"line {self.line}" + (f" (record {self.record})" if self.record else "")

    def rejected(self, cause: object) -> "Found":
        fault = f"record {self.record}: {cause}" if self.record else str(cause)
        return self._replace(row={}, fault=fault)


class Notices:
    """Collects sentences, each of them once however many rows give rise to it."""

    def __init__(self) -> None:
        self._said: dict[str, None] = {}
        self._counts = Counter[str]()
        self._unused: dict[str, None] = {}

    def say(self, sentence: str) -> None:
        self._said[sentence] = None

    def count(self, what: str, number: int = 1) -> None:
        self._counts[what] += number

    def unused(self, columns: Iterable[str]) -> None:
        if len(self._unused) <= MOST_NAMES:
            self._unused |= dict.fromkeys(filter(str.strip, columns))

    def sentences(self) -> list[str]:
        unused = [f"Columns left out: {listed(self._unused)}."] if self._unused else []
        counts = [f"{what}: {number}." for what, number in self._counts.items() if number]
        return [*self._said, *unused, *counts]


def listed(names: Iterable[str]) -> str:
    shown = [storable(shorten(name)) for name in names if name.strip()]
    return ", ".join(shown[:MOST_NAMES]) + " and more" * (len(shown) > MOST_NAMES)
