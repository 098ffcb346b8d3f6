"""An input with named fields, as the one text that is stored, recalled and shown."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache

from pydantic import JsonValue

from habitd.daemon.text import shorten
from habitd.store.wording import fold

_FIELD = re.compile(r"^([^\s:][^\n:]*): (.*(?:\n(?:  .*|$))*)", re.M)


@lru_cache(1024)
def name_key(name: str) -> str:
    """A field's or column's name, whatever its letter case and spacing."""
    return " ".join(fold(name).replace("_", " ").strip("\ufeff\u200b").split())


def text_of(fields: Mapping[str, JsonValue]) -> str:
    """`name: value` lines in the order of the names, without the fields that are null or blank.

    A value's further lines are indented, so none can pass for a field. Raises ValueError if a
    name is blank, or two are the same.
    """
    values: dict[str, str] = {}
    for given, value in fields.items():
        if not (name := name_key(given.replace(":", " "))):
            raise ValueError("has a field with no name")
        if name in values:
            raise ValueError(f"has two fields called {shorten(name)}")
        if not isinstance(value, str):
            value = "" if value is None else json.dumps(value, ensure_ascii=False, sort_keys=True)
        first, *rest = value.strip().splitlines() or [""]
        values[name] = "\n".join([first, *(line and f"  {line}" for line in rest)])
    return "\n".join(f"{name}: {value}" for name, value in sorted(values.items()) if value)


def fields_of(text: str) -> dict[str, str]:
    """The reverse of `text_of`, with each value as text. Any other text has no fields."""
    fields = {name: value.replace("\n  ", "\n") for name, value in _FIELD.findall(text)}
    try:
        return fields if text_of(fields) == text else {}
    except ValueError:
        return {}
