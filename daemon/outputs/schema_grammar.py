"""A schema as a grammar. What llguidance cannot express is left out, for the validator to check."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher

from habitd.daemon.outputs.schema import Part, Schema, reference_of

# One spelling of each value, the same as `to_json` gives.
_GUIDANCE = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "lenient": True,
    "coerce_one_of": True,
}
_CONSTRAINTS = (
    *("type", "enum", "const", "required", "minItems", "maxItems", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("pattern", "format"),
)
_HOLD_SCHEMAS = ("allOf", "anyOf", "oneOf", "items", "prefixItems", "additionalItems")
_FROM_THE_ROOT = re.compile(r"#?$|#/(?!\$defs/|definitions/)")


def rule_for(schema: Schema, part: Any) -> str:
    """A Lark expression for the schema or a part of it: the strictest that compiles."""
    part = part if isinstance(part, dict) else {}
    return next(filter(_expressible, map(_rule, _ever_looser(schema, part))))


def rule_for_type(part: Any) -> str:
    """A Lark expression for any value of the part's type."""
    rule = _rule(_type_of(part))
    return rule if _expressible(rule) else _rule({})


@lru_cache(maxsize=1024)
def compiles(grammar: str) -> bool:
    return not LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(grammar))


def _expressible(rule: str) -> bool:
    return compiles(f"start: {rule}")


def _rule(part: Part) -> str:
    return "%json " + json.dumps(part | {"x-guidance": _GUIDANCE})


def _type_of(part: Any) -> Part:
    return {"type": part["type"]} if isinstance(part, dict) and "type" in part else {}


def _ever_looser(schema: Schema, part: Part) -> Iterator[Part]:
    with suppress(RecursionError):  # references so deep could overflow llguidance's stack too
        bundle = _Bundle(schema)
        loosened = bundle.copy(part)
        if not bundle.needs_copy(part):
            yield {k: schema.value[k] for k in ("$defs", "definitions") if k in schema.value} | part
        yield loosened | {"$defs": bundle.definitions}
    yield _type_of(part)
    yield {}


class _Bundle:
    """Copies parts, with all that they refer to, and without the keywords that do not compile."""

    def __init__(self, schema: Schema) -> None:
        self.definitions: dict[str, Any] = {}
        self._schema, self._names = schema, dict[int, str]()
        self._referring: list[Part] = []
        self._rounds = False

    def needs_copy(self, part: Part) -> bool:
        """Whether llguidance would misread the part as it is, beside the definitions."""
        return self._rounds or any(
            "$ref" not in one
            or not self._schema.is_possible(self._schema.target(one))
            or (part is not self._schema.value and _FROM_THE_ROOT.match(one["$ref"]))
            for one in self._referring
        )

    def copy(self, part: Any) -> Any:
        if isinstance(part, list):
            return [self.copy(one) for one in part]
        if not isinstance(part, dict):
            return part
        if _would_be_rounded(part):
            self._rounds, part = True, _type_of(part)
        new = _constraints(part) | {k: self.copy(part[k]) for k in _HOLD_SCHEMAS if k in part}
        if "properties" in part:
            new["properties"] = {name: self.copy(one) for name, one in part["properties"].items()}
        others = self.copy([*part.get("patternProperties", {}).values()])
        if "additionalProperties" in part:
            more = self.copy(part["additionalProperties"])
            new["additionalProperties"] = {"anyOf": [more, *others]} if others else more
        if reference_of(part) is None:
            return new
        self._referring.append(part)
        target = self._schema.target(part)
        if id(target) not in self._names:
            name = self._names[id(target)] = str(len(self._names))
            self.definitions[name] = self.copy(target) if self._schema.is_possible(target) else {}
        return {"$ref": f"#/$defs/{self._names[id(target)]}"}  # siblings may not join a cycle


def _would_be_rounded(part: Part) -> bool:
    """Whether the part lists an integer that no float holds, such as a 64-bit id."""
    values = [*part.get("enum", ()), part.get("const")]
    return any(isinstance(value, int) and abs(value) > 2**53 for value in values)


def _constraints(part: Part) -> Part:
    kept: Part = {}
    for key in _CONSTRAINTS:
        if key in part and _expressible(_rule(more := kept | {key: part[key]})):
            kept = more
    return kept
