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
from habitd.daemon.outputs.tool_calls import ToolCallFormat, call_of, has_several
from habitd.daemon.outputs.tool_names import matching_tool, tools_in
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
    declared = format.descriptions()
    for one in reversed(_choosing(effects, format, answer)):
        if name := _declared(one.name, format) if declared else one.name:
            return name
    return None


def tools_needed(effects: Sequence[Effect], format: OutputFormat, answer: Output) -> list[str]:
    """The labels or tools of an answer that obeys the effects, if this one does not.

    Among several calls, one to the chosen tool is enough, and only a replaced tool has to go.
    """
    own = _choices(format, answer)
    if not (chosen := choice(effects, format, answer)):
        return []
    choosing = (one for one in _choosing(effects, format, answer) if one.instead_of)
    replaced = {
        _declared(one.instead_of or "", format)
        for one in choosing
        if _declared(one.name, format) == chosen
    } - {chosen}
    if chosen in own and replaced.isdisjoint(own):
        return []
    others = [name for name in own if name not in replaced] if replaced and own[1:] else []
    return [*dict.fromkeys([chosen, *others])]


def _choosing(
    effects: Iterable[Effect], format: OutputFormat, answer: Output | None
) -> list[Choose]:
    own = _choices(format, answer) if answer else []
    return [
        one
        for one in effects
        if isinstance(one, Choose)
        if one.instead_of is None or (_declared(one.instead_of, format) or one.instead_of) in own
    ]


def _choices(format: OutputFormat, answer: Output) -> list[str]:
    """Its label, or the tool of each call."""
    return tools_in(format.renamed(answer)) if has_several(answer) else [format.choice(answer)]


def _declared(name: str, format: OutputFormat) -> str | None:
    """The label, or the tool under the prefix that it has here."""
    declared = format.descriptions()
    return matching_tool(name, declared) if format.must_call else name if name in declared else None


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
    if needed := tools_needed(effects, format, answer):
        if needed[1:] or not (bare := outright(needed[0], format)):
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
            return effect.name in _choices(format, answer)
        case Argument():
            return any(given.get(effect.name) == effect.value for given in _all_arguments(answer))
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
        case Argument(), Calls(calls=[_, _, *_] as calls):
            each = (_with_argument(effect, input, Calls((c,)), format, examples) for c in calls)
            return Calls(tuple(call_of(one) for one in each))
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
    meant = effect.tool is None or matching_tool(effect.tool, [tool, *parameters(format)]) == tool
    if not meant or (effect.name not in declared and (tool or declared)):
        return answer
    if effect.default and _is_given(effect, given.get(effect.name), input, examples):
        return answer
    changed = {**given, effect.name: effect.value}
    return Calls((Call(tool=tool, arguments=changed),)) if tool else Json(changed)


def arguments_of(answer: Output) -> tuple[str, Mapping[str, JsonValue]]:
    """The first call's tool and arguments. A JSON object is the arguments of the tool ""."""
    if isinstance(answer, Calls):
        return answer.calls[0].tool, answer.calls[0].arguments
    return "", answer.value if isinstance(answer.value, dict) else {}


def _all_arguments(answer: Output) -> list[Mapping[str, JsonValue]]:
    if isinstance(answer, Calls):
        return [call.arguments for call in answer.calls]
    return [arguments_of(answer)[1]]


def _is_given(effect: Argument, value: JsonValue, input: str, examples: Sequence[Memory]) -> bool:
    """Whether the input is the source of the model's value.

    A value that it does not quote was made up, unless such values are seldom quoted, as when
    "lounge" stands for `living_room`.
    """
    if value is None or _quotes(input, effect.name, value):
        return value is not None
    if any(one.input == input for one in examples):  # the owner gave it for this input
        return True
    values = (
        (one.input, given.get(effect.name))
        for one in examples
        for given in _all_arguments(one.answer)
    )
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
