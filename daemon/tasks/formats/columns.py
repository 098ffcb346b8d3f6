"""Which of a file's columns are the input, the expected answer and the subject."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pydantic import JsonValue

from habitd.daemon.fields import name_key
from habitd.daemon.tasks.formats.found import Notices, listed
from habitd.daemon.text import as_text, shorten
from habitd.store.errors import HabitError

_TAKEN_AS = {
    "input": "the input",
    "expected": "the right answer",
    "subject": "the subject, which says whose data a row is (--subject '' takes none)",
}


@dataclass(frozen=True)
class Columns:
    """A field that is None comes from the column of its own name. An empty `subject` is none."""

    input: str | Sequence[str] | None = None
    expected: str | None = None
    subject: str | None = None
    fields: bool = False  # the input's columns keep their names, and are not joined

    @cached_property
    def names(self) -> dict[str, list[str]]:
        inputs = [self.input] if isinstance(self.input, str) else self.input or ()
        names = {
            "input": [name for name in inputs if name] or ["input"],
            "expected": [self.expected or "expected"],
        }
        is_free = "subject" not in map(name_key, names["input"] + names["expected"])
        if self.subject or (self.subject is None and is_free):
            names["subject"] = [self.subject or "subject"]
        return names

    def input_of(self, cells: Sequence[JsonValue]) -> JsonValue:
        """The input from its columns' cells. A number counts as its text."""
        if self.fields:
            return dict(zip(self.names["input"], cells, strict=True))
        if not any(isinstance(cell, list | dict) for cell in cells):
            return joined([as_text(cell) for cell in cells if cell is not None])
        if len(cells) > 1:
            raise HabitError("an `input` that is joined must be text: keep it apart with --fields")
        return cells[0]

    def places(self, header: Sequence[str]) -> dict[str, list[int]]:
        """The indexes of each field whose columns the header has, ignoring case and spacing."""
        keys, places = [*map(name_key, header)], {}
        for field, names in self.names.items():
            if twice := [name for name in names if keys.count(name_key(name)) > 1]:
                raise HabitError(f"two columns are called {shorten(twice[0])}: rename one")
            if all(name_key(name) in keys for name in names):
                places[field] = [keys.index(name_key(name)) for name in names]
        return places

    def lacking(self, header: Sequence[str]) -> list[str]:
        needed, places = (
            ("input", "expected", *["subject"] * bool(self.subject)),
            self.places(header),
        )
        return [field for field in needed if field not in places]

    def complaint(self, header: Sequence[str]) -> str:
        field, keys = self.lacking(header)[0], [*map(name_key, header)]
        name = next(name for name in self.names[field] if name_key(name) not in keys)
        return (
            f"there is no column {shorten(name)}, only {listed(header)}: "
            f"name the right one with --{field}"
        )

    def take(
        self, header: Sequence[str], notices: Notices
    ) -> tuple[dict[str, list[int]], list[int]]:
        """Each field's indexes, and those of the other columns. Says which is which."""
        places = self.places(header)
        for field, indexes in places.items():
            notices.say(taken(field, *(header[at] for at in indexes)))
        if len(self.names["input"]) > 1 and not self.fields:
            notices.say("Joined the input's columns; with --fields, they keep their names.")
        used = {at for indexes in places.values() for at in indexes}
        return places, [at for at in range(len(header)) if at not in used]


@lru_cache(64)
def taken(field: str, *names: str) -> str:
    return f"Took {listed(names)} as {_TAKEN_AS[field]}."


def joined(parts: Sequence[str]) -> str:
    """One input from several columns."""
    return "\n\n".join(filter(None, parts))
