"""What a correction changed in calls or in a JSON value, in words that are made from its values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import JsonValue

from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.daemon.text import to_json
from habitd.store.outputs import Calls, Json, Output, Text

BLANK = "..."  # what an outline has for a value

Fields = dict[tuple[str, ...], Json]
"""The values by their paths of keys. A list is one value."""


@dataclass(frozen=True)
class Change:
    """One thing that the right answer has, and the wrong one does not."""

    tool: str  # empty for a JSON value
    path: tuple[str, ...] | None = None  # of a field; None if it is the call itself
    value: Json | None = None  # None if the field, or the call, is to be left out
    was: Json | None = None  # the field's wrong value, or the wrong tool
    again: bool = False  # it is a further call to a tool that was called

    @property
    def text(self) -> str:
        """Reads on from "write" or "use"."""
        if self.path is None:
            article = "no" if not self.value else "another" if self.again else "a"
            return f"{article} call to {self.tool}"
        name = ".".join(self.path)
        if not self.value:
            return f"no {name}"
        if self.value.data == BLANK:
            return f"a value for {name}"
        return f"{to_json(self.value.data)} as {name}" if name else to_json(self.value.data)

    @property
    def instead(self) -> str:
        """What the wrong answer had in its place, if anything."""
        if self.path is None:
            return str(self.was or "") if self.value else self.tool
        if self.was and (not self.value or self.was.data == BLANK):
            return ".".join(self.path)
        return to_json(self.was.data) if self.was else ""

    def is_in(self, answer: Output) -> bool:
        found = [fields for tool, fields in _records(answer) or () if tool == self.tool]
        if self.path is None:
            return len(found) > self.again if self.value else not found
        return any(fields.get(self.path) == self.value for fields in found)


def is_structured(answer: Output | None) -> bool:
    """Whether it is calls or JSON, or a text that spells a JSON object or list."""
    return _records(answer) is not None


def changes(wrong: Output | None, right: Output) -> list[Change]:
    """The changes from one answer to the other. Calls are paired by their tools, in any order."""
    theirs, ours = _records(wrong) or [], _records(right) or []
    called, kept = {tool for tool, _ in theirs}, {tool for tool, _ in ours}
    for record in [*ours]:
        if record in theirs:
            theirs.remove(record)
            ours.remove(record)
    dropped = [tool for tool, _ in theirs if tool and tool not in kept]
    found: list[Change] = []
    for tool, fields in ours:
        if same := next((record for record in theirs if record[0] == tool), None):
            theirs.remove(same)
        elif tool:
            was = Json(dropped.pop(0)) if dropped else None
            found.append(Change(tool, None, Json(tool), was, again=tool in called))
            fields = {path: value for path, value in fields.items() if value.data != BLANK}
        found += _changed_fields(tool, same[1] if same else {}, fields)
    return found + [Change(tool) for tool in dict.fromkeys(dropped)]


def worded(found: Sequence[Change], most_words: int) -> str:
    """As many whole changes as fit, from the first."""
    text, before = "", None
    for change in found:
        opens = before and before.path is None and before.value and change.path is not None
        joint = " with " if opens and before and before.tool == change.tool else " and "
        longer = f"{text}{joint}{change.text}" if text else change.text
        if len(longer.split()) > most_words:
            break
        text, before = longer, change
    return text


def _changed_fields(tool: str, wrong: Fields, right: Fields) -> Iterator[Change]:
    for path, value in right.items():
        if wrong.get(path) != value:
            yield Change(tool, path, value, wrong.get(path))
    for path, value in wrong.items():
        if not any(path[: len(one)] == one[: len(path)] for one in right):
            yield Change(tool, path, None, value)


def _records(answer: Output | None) -> list[tuple[str, Fields]] | None:
    if isinstance(answer, Calls):
        return [(call.tool, _arguments(call.arguments)) for call in answer.calls]
    if isinstance(answer, Text):
        with suppress(Invalid):
            if answer.text.startswith(("{", "[")):
                return _records(Json(parse_json(answer.text)))
        return None
    if answer is None:
        return None
    value = answer.value
    return [("", _arguments(value) if isinstance(value, dict) else {(): Json(value)})]


def _arguments(values: dict[str, JsonValue]) -> Fields:
    found: Fields = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            found |= {(name, *path): leaf for path, leaf in _arguments(value).items()}
        else:
            found[name,] = Json(value)
    return found
