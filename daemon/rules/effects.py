"""Checks an effect against an agent's form of output, and applies it to an answer."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator
from pydantic import JsonValue

from habitd.daemon.outputs import definitions
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.json import JsonFormat
from habitd.daemon.outputs.label import LabelFormat
from habitd.daemon.outputs.sql import SqlFormat
from habitd.daemon.outputs.text import TextFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.rules.prose import excluding, including
from habitd.daemon.rules.quantities import in_digits, in_unit, measure, quantities
from habitd.daemon.rules.terms import has_term
from habitd.daemon.text import shorten, unknown
from habitd.store.experience import Memory
from habitd.store.outputs import Calls, Json, Output, Text
from habitd.store.records import Call
from habitd.store.rules import Argument, Choose, Define, Effect, Exclude, Include

QUOTED = 0.8  # the share of an argument's values in their inputs, from which all should be


def is_prose(format: OutputFormat) -> bool:
    return type(format) is OutputFormat or isinstance(format, TextFormat)


def parameters(format: OutputFormat) -> dict[str, dict[str, JsonValue]]:
    """The schema of each argument, by tool. A JSON object's keys are those of the tool ""."""
    schemas: Mapping[str, Mapping[str, Any]] = {
        tool.name: tool.parameters for tool in format.tools
    } or {"": format.json_schema or {}}
    found = {tool: schema.get("properties") for tool, schema in schemas.items()}
    return {tool: named if isinstance(named, dict) else {} for tool, named in found.items()}


def check(effect: Effect, format: OutputFormat) -> None:
    """Raises Invalid if the agent's answers cannot have the effect."""
    match effect, format:
        case Choose(), LabelFormat():
            format.check(Text(effect.name))
        case ((Choose(name=name) | Argument(tool=str(name))), ToolCallFormat()) if (
            name not in format.descriptions()
        ):
            raise Invalid(unknown("tool", name, format.descriptions()))
        case Argument(), ToolCallFormat() | JsonFormat():
            tools = parameters(format)
            names = {name for tool in tools if effect.tool in (None, tool) for name in tools[tool]}
            if effect.name not in names and (names or format.tools):
                raise Invalid(unknown("argument", effect.name, names))
            schemas = [one[effect.name] for one in tools.values() if effect.name in one]
            if schemas and not any(_admits(one, effect.value) for one in schemas):
                raise Invalid(f"{effect.name} cannot be {shorten(effect.value)}")
        case Define(), SqlFormat():
            definitions.check(effect.definition, format)
        case (Choose(), ToolCallFormat()) | (Argument(), TextFormat()):
            pass
        case Include() | Exclude(), _ if is_prose(format):
            pass
        case _:
            raise Invalid(f"this agent's answers cannot take the effect `{effect.kind}`")


def _admits(schema: JsonValue, value: JsonValue) -> bool:
    """By its `type` and `enum`. Each answer is checked against all of the schema."""
    own = schema if isinstance(schema, dict) else {}
    return Draft202012Validator({k: own[k] for k in ("type", "enum") if k in own}).is_valid(value)


def choice(
    effects: Iterable[Effect], format: OutputFormat, answer: Output | None = None
) -> str | None:
    """The label or tool that the last such effect chooses: in any case, or for this answer."""
    if not format.has_classes:
        return None
    own = None, answer and format.choice(answer)
    names = [one.name for one in effects if isinstance(one, Choose) and one.instead_of in own]
    declared = format.descriptions()
    return next((name for name in reversed(names) if name in declared or not declared), None)


def applied(
    effects: Sequence[Effect],
    input: str,
    answer: Output,
    format: OutputFormat,
    examples: Sequence[Memory] = (),
) -> Output | None:
    """The answer after each effect in turn, defaults first. One that makes it invalid is skipped.

    None if they choose another tool, whose arguments only a model can fill in.
    """
    if (chosen := choice(effects, format, answer)) and chosen != format.choice(answer):
        if not (bare := outright(chosen, format)):
            return None
        answer = bare
    for effect in sorted(effects, key=lambda one: not (isinstance(one, Argument) and one.default)):
        with suppress(Invalid):
            answer = format.check(_after(effect, input, answer, format, examples))
    return answer


def shows(effect: Effect, answer: Output, format: OutputFormat) -> bool:
    """Whether the answer has what the effect would put in."""
    match effect:
        case Choose():
            return format.choice(answer) == effect.name
        case Argument():
            return arguments_of(answer)[1].get(effect.name) == effect.value
        case Include():
            return has_term(str(answer), effect.text)
        case Define():
            return _after(effect, "", answer, format, ()) == answer
    return False


def outright(chosen: str, format: OutputFormat) -> Output | None:
    """The whole answer, if the choice is a label or a tool without arguments."""
    if isinstance(format, LabelFormat):
        return Text(chosen)
    return None if parameters(format)[chosen] else Calls((Call(tool=chosen, arguments={}),))


def _after(
    effect: Effect, input: str, answer: Output, format: OutputFormat, examples: Sequence[Memory]
) -> Output:
    match effect, answer:
        case Argument(), Calls() | Json(data=dict()):
            return _with_argument(effect, input, answer, format, examples)
        case Include(), Text() if is_prose(format):
            return Text(including(answer.text, effect))
        case Exclude(), Text() if is_prose(format):
            return Text(excluding(answer.text, effect) or "…")
        case Define(), Text() if isinstance(format, SqlFormat):
            return Text(definitions.apply(effect.definition, input, answer.text, format))
    return answer


def _with_argument(
    effect: Argument, input: str, answer: Output, format: OutputFormat, examples: Sequence[Memory]
) -> Output:
    tool, given = arguments_of(answer)
    declared = parameters(format).get(tool, {})
    if effect.tool not in (None, tool) or (effect.name not in declared and (tool or declared)):
        return answer
    if effect.default and _is_given(effect, given.get(effect.name), input, examples):
        return answer
    changed = {**given, effect.name: effect.value}
    return Calls((Call(tool=tool, arguments=changed),)) if tool else Json(changed)


def arguments_of(answer: Output) -> tuple[str, Mapping[str, JsonValue]]:
    """A call's tool and arguments. A JSON object is the arguments of the tool ""."""
    if isinstance(answer, Calls):
        return answer.calls[0].tool, answer.calls[0].arguments
    return "", answer.value if isinstance(answer.value, dict) else {}


def _is_given(effect: Argument, value: JsonValue, input: str, examples: Sequence[Memory]) -> bool:
    """Whether the input is the source of the model's value.

    A value that it does not quote was made up, unless such values are seldom quoted, as when
    "lounge" stands for `living_room`.
    """
    if value is None or _quotes(input, effect.name, value):
        return value is not None
    if any(one.input == input for one in examples):  # the owner gave it for this input
        return True
    values = ((one.input, arguments_of(one.answer)[1].get(effect.name)) for one in examples)
    quoted = [
        _quotes(text, effect.name, one) for text, one in values if one not in (None, effect.value)
    ]
    return sum(quoted) < QUOTED * len(quoted)


def _quotes(input: str, name: str, value: JsonValue) -> bool:
    """A measure may be the source of another number, as "2 hours" is of 120 minutes."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        found = quantities(in_digits(input))
        if measure(name):
            return bool(in_unit(found, name)) or any(q.value == value and not q.unit for q in found)
        return any(one.value == value or measure(one.unit) for one in found)
    return not isinstance(value, str) or has_term(input, value)
