"""A JSON value that fits the owner's schema."""

import json
from collections.abc import Collection
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import JsonValue
from referencing import Registry
from referencing.exceptions import Unresolvable

from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.text import to_json
from habitd.store.errors import HabitError
from habitd.store.outputs import Output

MOST_DEPTH = 32  # well short of what the log could store but not read back

# One spelling of each value, the same as `to_json` gives. Keywords that a grammar cannot enforce
# are left to the validator.
_GUIDANCE = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "lenient": True,
    "coerce_one_of": True,
}


class Schema:
    def __init__(self, schema: Any, source: str) -> None:
        if not isinstance(schema, dict):
            raise HabitError(f"{source} must be a JSON object")
        kind = validator_for(schema, default=Draft202012Validator)
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            raise HabitError(f"{source} is not a JSON schema: {error.message}") from None
        self.value: dict[str, Any] = schema
        self._validator = kind(schema, registry=Registry())  # an empty registry fetches nothing

    def check(self, value: JsonValue) -> None:
        try:
            error = best_match(self._validator.iter_errors(value))
        except OverflowError:
            raise Invalid("it holds a number that is too large") from None
        except Unresolvable as missing:
            raise Invalid(f"the schema refers to something that it lacks: {missing}") from None
        if error:
            place = f" (at {error.json_path})" if error.path else ""
            raise Invalid(f"{error.message[:200]}{place}")

    def rule(self, part: Any) -> str:
        """A Lark expression for the whole schema or a part of it."""
        shared = {key: self.value[key] for key in ("$defs", "definitions") if key in self.value}
        part = part if isinstance(part, dict) else {}
        return "%json " + json.dumps(shared | part | {"x-guidance": _GUIDANCE})


class JsonFormat(OutputFormat):
    def __init__(self, schema: Any, source: str) -> None:
        self._schema = Schema(schema, source)
        self.json_schema = self._schema.value

    def brief(self) -> str:
        schema = self._schema.value
        return f"Answer in JSON, to this schema: {to_json(schema)}" if schema else "Answer in JSON."

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        return f"answer: {self._schema.rule(self._schema.value)}"

    def check(self, answer: Output) -> Output:
        if answer.value is None:
            raise Invalid("null stands for no answer")
        self._schema.check(answer.value)
        return answer

    def write(self, answer: Output) -> str:
        return to_json(in_order(answer.value, self._schema.value))

    def read(self, text: str) -> Output:
        return Output.of(parse_json(text))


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
