"""An agent's output: text, a JSON value, or tool calls. Logs and payloads hold its JSON."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue
from pydantic_core import CoreSchema, core_schema

from habitd.store.records import Call


class Output:
    """`value` is its JSON, from which `Output.of` gives it back.

    Outputs are equal as JSON values: keys have no order, 1 is 1.0, and true is not 1.
    """

    @property
    def value(self) -> JsonValue:
        raise NotImplementedError

    @staticmethod
    def of(value: "JsonValue | Output") -> "Output":
        """One call is an object with a `name` and `arguments`, and several are a list of those."""
        if isinstance(value, Output):
            return value
        if isinstance(value, str):
            return Text(value)
        items = value if isinstance(value, list) and value[1:] else [value]
        calls = tuple(filter(None, map(_call, items)))
        return Calls(calls) if len(calls) == len(items) else Json(value)

    @property
    def identity(self) -> str:
        """Its JSON with sorted keys. Stored ids derive from this, so 1 and 1.0 stay apart."""
        return json.dumps(self.value, sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Output) and _key(self.value) == _key(other.value)

    def __hash__(self) -> int:
        return hash(_key(self.value))

    def __str__(self) -> str:
        value = self.value
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        to_json = core_schema.plain_serializer_function_ser_schema(lambda output: output.value)
        return core_schema.no_info_plain_validator_function(cls.of, serialization=to_json)


@dataclass(frozen=True, eq=False)
class Text(Output):
    """Prose, a label or a query."""

    text: str

    @property
    def value(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Json(Output):
    data: JsonValue

    @property
    def value(self) -> JsonValue:
        return self.data


@dataclass(frozen=True, eq=False)
class Calls(Output):
    calls: tuple[Call, ...]

    @property
    def value(self) -> JsonValue:
        items: list[JsonValue] = [{"name": c.tool, "arguments": c.arguments} for c in self.calls]
        return items if items[1:] else items[0]


def _key(value: JsonValue) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _key(part)) for name, part in value.items())
    if isinstance(value, list):
        return tuple(map(_key, value))
    return (bool, value) if isinstance(value, bool) else value


def _call(value: JsonValue) -> Call | None:
    """Only with the keys in the order that `Calls` writes, so that no stored value changes."""
    if isinstance(value, dict) and [*value] == ["name", "arguments"]:
        name, arguments = value.values()
        if isinstance(name, str) and isinstance(arguments, dict):
            return Call(tool=name, arguments=arguments)
    return None
