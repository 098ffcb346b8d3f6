"""Replaces the secrets in an event's fields that are marked as holding users' text."""

from typing import Any, TypeVar, cast

from pydantic import BaseModel

from habitd.store.marks import users_fields
from habitd.store.outputs import Output
from habitd.store.secrets import PLACEHOLDERS, kind_of_field, without_secrets

T = TypeVar("T")


def redacted(value: T) -> T:
    """A copy of a text, a JSON value, an output or a record, with placeholders for its secrets.

    In a record, only the marked fields change. JSON keeps its structure, though a number that is
    a secret becomes a string.
    """
    return cast(T, _redacted(value, marked=not isinstance(value, BaseModel)))


def _redacted(value: Any, *, marked: bool) -> Any:
    """`marked` says that all within the value is users' text."""
    match value:
        case BaseModel():
            fields = users_fields(type(value))
            parts = {k: _redacted(v, marked=marked or k in fields) for k, v in value}
            return value.model_copy(update=parts)
        case tuple() | list():
            return type(value)(_redacted(part, marked=marked) for part in value)
        case dict() if marked:
            return _object(value)
        case dict():
            return {key: _redacted(part, marked=False) for key, part in value.items()}
        case Output() if marked:
            return Output.of(_redacted(value.value, marked=True))
        case str() if marked:
            return without_secrets(value)
        case int() if marked and value >= 10**13:  # it has enough digits for a card
            return text if (text := without_secrets(str(value))) != str(value) else value
    return value


def _object(fields: dict[Any, Any]) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for name, value in fields.items():
        kind = isinstance(value, str | int) and kind_of_field(str(name), str(value))
        if (key := redacted(name)) in result:  # two names were secrets of one kind
            key = f"{key} {len(result)}"
        result[key] = PLACEHOLDERS[kind] if kind else _redacted(value, marked=True)
    return result
