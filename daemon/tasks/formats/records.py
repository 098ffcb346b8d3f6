"""Examples from JSON and JSON Lines: plain rows, Alpaca's rows, and chats."""

from collections.abc import Iterator
from typing import Any, TextIO

from habitd.daemon.tasks.formats import chats, json_values
from habitd.daemon.tasks.formats.columns import Columns, joined, taken
from habitd.daemon.tasks.formats.found import Found, Notices
from habitd.daemon.tasks.formats.negation import negation
from habitd.daemon.text import as_text
from habitd.store.errors import HabitError


def from_json(text: TextIO, columns: Columns, notices: Notices) -> Iterator[Found]:
    for place, record in json_values.values(text, columns, notices):
        try:
            if isinstance(record, HabitError):
                raise record
            yield from _examples(place, record, columns, notices)
        except HabitError as error:
            yield place.rejected(error)


def _examples(place: Found, record: Any, columns: Columns, notices: Notices) -> list[Found]:
    if not isinstance(record, dict):
        raise HabitError("expected a JSON object with input and expected")
    keys = [*record]
    if not columns.lacking(keys):
        places, unused = columns.take(keys, notices)
        row = {field: record[keys[indexes[0]]] for field, indexes in places.items()}
        row["input"] = columns.input_of([record[keys[at]] for at in places["input"]])
        found, others = [place._replace(row=row)], {keys[at]: record[keys[at]] for at in unused}
    else:
        others = dict(record)
        is_named = columns.input or columns.expected
        if is_named or not (found := _turns(place._replace(from_text=True), others, notices)):
            raise HabitError(columns.complaint(keys))
        for at in columns.places(keys).get("subject", ()):
            notices.say(taken("subject", keys[at]))
            others.pop(keys[at], None)
            found = [one._replace(row=one.row | {"subject": record[keys[at]]}) for one in found]
    notices.unused(others)
    negated = negation(others)
    return [one._replace(skipped=negated or one.skipped) for one in found]


def _turns(place: Found, record: dict[str, Any], notices: Notices) -> list[Found]:
    """The rows of a record in a trainer's format. Takes the fields that it uses out of it."""
    answer = "chosen" if isinstance(record.get("chosen"), str) else "output"
    if answer in record and isinstance(record.get("instruction"), str):
        input = joined([record.pop("instruction"), as_text(record.pop("input", None) or "")])
        return [place._replace(row={"input": input, "expected": record.pop(answer)})]
    messages = chats.take_messages(record)
    return [] if messages is None else chats.turns(place, messages, notices)
