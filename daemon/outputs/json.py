"""A JSON value that fits the owner's schema."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import JsonValue

from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.frames import Frame
from habitd.daemon.outputs.schema import Schema
from habitd.daemon.outputs.schema_grammar import rule_for
from habitd.daemon.text import to_json
from habitd.store.outputs import Output

MOST_DEPTH = 32  # well short of what the log could store but not read back


class JsonFormat(OutputFormat):
    def __init__(self, schema: Any, source: str) -> None:
        self._schema = Schema(schema, source)
        self.json_schema = self._schema.value
        self._rule = rule_for(self._schema, self._schema.value)

    def brief(self) -> str:
        schema = self._schema.value
        return f"Answer in JSON, to this schema: {to_json(schema)}" if schema else "Answer in JSON."

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        return f"answer: {self._rule}"

    def check(self, answer: Output) -> Output:
        if answer.value is None:
            raise Invalid("null stands for no answer")
        self._schema.check(answer.value)
        return answer

    def write(self, answer: Output) -> str:
        return to_json(in_order(answer.value, self._schema.value))

    def read(self, text: str) -> Output:
        return Output.of(parse_json(text))

    def fields(self) -> Mapping[str, Collection[str] | None]:
        return {"": None}

    def to_frame(self, answer: Output) -> Frame | None:
        return Frame("", answer.value) if isinstance(answer.value, dict) else None

    def from_frame(self, frame: Frame) -> Output:
        return Output.of(in_order({**frame.fields}, self._schema.value))


def in_order(value: JsonValue, schema: Any) -> JsonValue:
    """The value with its keys in the schema's order, which is the one that the grammar admits."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, list):
        return [in_order(item, schema.get("items")) for item in value]
    if isinstance(value, dict):
        parts = schema.get("properties", {})
        return {key: in_order(value[key], parts.get(key)) for key in parts | value if key in value}
    return value


def too_deep(value: JsonValue) -> bool:
    level = [value]
    for _ in range(MOST_DEPTH):
        nests = (item for item in level if isinstance(item, dict | list))
        level = [part for n in nests for part in (n.values() if isinstance(n, dict) else n)]
        if not level:
            return False
    return any(isinstance(item, dict | list) for item in level)


def parse_json(text: str) -> JsonValue:
    try:
        value: JsonValue = json.loads(text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # NaN, lone surrogates
    except (ValueError, RecursionError) as error:
        raise Invalid(f"it is not JSON: {error}") from None
    if too_deep(value):
        raise Invalid(f"it is nested deeper than the limit of {MOST_DEPTH}")
    return value
