"""Which of a file's columns are the input, the expected answer and the subject."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from habitd.daemon.text import shorten
from habitd.store.errors import HabitError
from habitd.store.wording import fold


class Found(NamedTuple):
    line: int
    row: dict[str, Any]
    from_text: bool = False  # the answer came as text, which may stand for JSON
    fault: str | None = None


@dataclass(frozen=True)
class Columns:
    input: str | None = None
    expected: str | None = None
    subject: str | None = None

    @property
    def names(self) -> dict[str, str]:
        return {field: given or field for field, given in vars(self).items()}

    def places(self, header: Sequence[str]) -> dict[str, int]:
        """The index of each field that the header has, ignoring case and spacing."""
        keys, places = [_key(name) for name in header], {}
        for field, name in self.names.items():
            if keys.count(_key(name)) > 1:
                raise HabitError(f"two columns are called {shorten(name)}: rename one")
            if _key(name) in keys:
                places[field] = keys.index(_key(name))
        return places

    def lacking(self, header: Sequence[str]) -> list[str]:
        needed = ("input", "expected", *["subject"] * bool(self.subject))
        return [field for field in needed if field not in self.places(header)]

    def complaint(self, header: Sequence[str]) -> str:
        field, there = self.lacking(header)[0], [shorten(name) for name in header if name.strip()]
        return (
            f"there is no column {shorten(self.names[field])}, only {', '.join(there[:12])}: "
            f"name the right one with --{field}"
        )


def _key(name: str) -> str:
    return " ".join(fold(name).replace("_", " ").strip("\ufeff\u200b").split())
