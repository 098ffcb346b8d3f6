"""Calls to the owner's tools. The model writes each short, on a line: `name {"argument": 1}`."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import JsonValue

from habitd.daemon.outputs.base import CALL, Invalid, OutputFormat, literal
from habitd.daemon.outputs.frames import Frame
from habitd.daemon.outputs.json import in_order, parse_json
from habitd.daemon.outputs.schema_grammar import compiles, rule_for_type
from habitd.daemon.outputs.slots import Precedent, completed, requoted
from habitd.daemon.outputs.tool import Signature, Tool, read_tools
from habitd.daemon.outputs.tool_names import renamed
from habitd.daemon.text import shorten, to_json, unknown, unslug
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.store.outputs import Calls, Output, Text
from habitd.store.records import Call, ToolSpec

MOST_CALLS = 16  # in one answer

_BETWEEN_CALLS = re.compile(rf"(?<=\}})[ \r]*\n\s*(?=(?:{CALL})?\S+ \{{)")
_KEYS = {"name", "arguments"}
_ANY_NAME = r'/"([^"\\\x00-\x1f]|\\["\\bfnrt])*": /'


class ToolCallFormat(OutputFormat):
    vote_over_base = 40.0
    vote_over_adapter = 6.0
    has_classes = True
    after_choice = (' {"', " {}")
    must_call, call_prefix = True, ""

    def __init__(self, tools: dict[str, Tool]) -> None:
        self._tools, self._rules = tools, dict[str, str]()

    @classmethod
    def of(cls, listed: Any, source: str) -> "ToolCallFormat":
        """Raises HabitError if the list has no tool that can be called."""
        listed = listed.get("tools") if isinstance(listed, dict) else listed
        if not isinstance(listed, list) or not listed:
            raise HabitError(f"{source} must hold a list of tools")
        tools, faults = read_tools(listed, source)
        if not tools:
            raise HabitError(faults[0])
        return cls(tools)

    @property
    def tools(self) -> list[ToolSpec]:
        return [tool.spec for tool in self._tools.values()]

    def joined(self, other: "ToolCallFormat") -> "ToolCallFormat":
        return ToolCallFormat(self._tools | other._tools)

    def only(self, *names: str) -> "ToolCallFormat":
        return ToolCallFormat({name: self._tools[name] for name in names})

    def menu(self) -> str:
        return self._menu

    @cached_property
    def _menu(self) -> str:
        lines = (
            f"{tool.name}({', '.join(tool.parameters)}) {tool.description}".strip()
            for tool in self._tools.values()
        )
        return "\n".join(("Tools:", *lines))

    def abridged_menus(self) -> list[str]:
        """With no descriptions, and with names alone."""
        heads = [f"{name}({', '.join(tool.parameters)})" for name, tool in self._tools.items()]
        return ["\n".join(("Tools:", *lines)) for lines in (heads, self._tools)]

    def descriptions(self) -> dict[str, str]:
        return {name: f"{unslug(name)}. {tool.description}" for name, tool in self._tools.items()}

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        return f"answer: {one_or_more('own')}\n{self.rules('own')}"

    def rules(self, top: str) -> str:
        """Lark rules that define `top` as one call."""
        if top not in self._rules:
            rules = self._compose(top, lambda tool, part: tool.rules[id(part)])
            if not compiles(f"start: {top}\n{rules}"):  # together they pass a limit of llguidance
                rules = self._compose(top, lambda _, part: rule_for_type(part))
            self._rules[top] = rules
        return self._rules[top]

    def _compose(self, top: str, rule_of: Callable[[Tool, Any], str]) -> str:
        """Required arguments come first; the others in any order, as the input mentions them."""
        values: dict[str, str] = {}  # one rule for each distinct schema

        def value(tool: Tool, part: Any) -> str:
            return values.setdefault(rule_of(tool, part), f"{top}_{len(values)}")

        def call(tool: Tool, signature: Signature) -> str:
            pairs = {
                name: f"{literal(to_json(name) + ': ')} {value(tool, part)}"
                for name, part in signature.parameters.items()
            }
            body = ' ", " '.join(pairs.pop(name) for name in signature.required)
            optional = [*pairs.values()]
            # Where a schema names its arguments and merely tolerates more, a model invents none.
            if signature.others not in ((False, True, {}) if signature.parameters else (False,)):
                optional.append(f"{_ANY_NAME} {value(tool, signature.others)}")
            if optional:
                one = f"({' | '.join(optional)})"
                body = f'{body} (", " {one})*' if body else f'({one} (", " {one})*)?'
            return f'{literal(tool.name + " {")} {body} "}}"'

        calls = [call(tool, one) for tool in self._tools.values() for one in tool.signatures]
        rules = (f"{name}: {rule}" for rule, name in values.items())
        return "\n".join((f"{top}: {' | '.join(calls)}", *rules))

    def check(self, answer: Output) -> Output:
        calls = calls_in(answer)
        for number, call in enumerate(calls, 1):
            try:
                self._check(call)
            except Invalid as fault:
                raise Invalid(f"call {number}: {fault}" if calls[1:] else str(fault)) from None
        return Calls(calls)

    def _check(self, call: Call) -> None:
        if not (tool := self._tools.get(call.tool)):
            raise Invalid(unknown("tool", call.tool, self._tools))
        undeclared = [key for key in call.arguments if key not in tool.parameters]
        if undeclared and all(one.others is False for one in tool.signatures):
            raise Invalid(unknown(f"{call.tool} argument", undeclared[0], tool.parameters))
        tool.schema.check(call.arguments)

    def as_meant(self, expected: Output) -> Output:
        """Reads calls from their JSON or their lines, and finds each tool under its prefix."""
        with suppress(Invalid):
            if isinstance(expected, Text):
                text = expected.text.strip()
                is_json = text.startswith(("{", "["))
                expected = Output.of(parse_json(text)) if is_json else read_calls(text)
            return self.renamed(Calls(calls_in(expected)))
        return expected

    def renamed(self, answer: Output, known: Collection[str] = ()) -> Output:
        return renamed(answer, self._tools, known)

    def write(self, answer: Output) -> str:
        return "\n".join(map(self._written, calls_in(self.renamed(answer))))

    def _written(self, call: Call) -> str:
        tool, given = self._tools[call.tool], call.arguments
        signature = next((one for one in tool.signatures if one.takes(given)), tool.signatures[0])
        names = [name for name in (*signature.required, *given) if name in given]
        ordered = {name: in_order(given[name], signature.parameters.get(name)) for name in names}
        return f"{tool.name} {to_json(ordered)}"

    def read(self, text: str) -> Output:
        return read_calls(text)

    def repair(self, input: str, answer: Output, neighbours: Sequence[Memory]) -> Output:
        """Of several calls none is completed, since a phrase of the input may be another's."""
        calls = calls_in(without_repeats(answer, neighbours))
        earlier = [(one.input, call) for one in neighbours for call in calls_in(one.answer)]

        def repaired(call: Call) -> Call:
            alike = [Precedent(text, c.arguments) for text, c in earlier if c.tool == call.tool]
            given = requoted(input, call.arguments, alike)
            arguments = given if calls[1:] else completed(input, given, alike)
            return Call(tool=call.tool, arguments=arguments)

        return Calls(tuple(map(repaired, calls)))

    def choice(self, answer: Output) -> str:
        return calls_in(self.renamed(answer))[0].tool

    def fields(self) -> Mapping[str, Collection[str] | None]:
        return {name: tool.parameters for name, tool in self._tools.items()}

    def to_frame(self, answer: Output) -> Frame | None:
        call, *more = calls_in(answer)
        return None if more else Frame(call.tool, call.arguments)

    def from_frame(self, frame: Frame) -> Output:
        return Calls((Call(tool=frame.choice, arguments={**frame.fields}),))

    def reusable(self, answer: Output) -> bool:
        return not any(call.arguments for call in calls_in(answer))

    def details(self, answer: Output) -> list[tuple[str, str]]:
        return [detail for call in calls_in(answer) for detail in details_of(call.arguments)]

    def with_details(self, answer: Output, new: Mapping[str, str]) -> Output:
        calls = (
            Call(tool=call.tool, arguments=with_details(call.arguments, new))
            for call in calls_in(answer)
        )
        return Calls(tuple(calls))


def calls_in(answer: Output) -> tuple[Call, ...]:
    """The calls of an object or a list. Arguments may be missing, or JSON text as OpenAI's are."""
    if isinstance(answer, Calls):
        calls = answer.calls
    else:
        listed = answer.value if isinstance(answer.value, list) and answer.value else [answer.value]
        calls = tuple(map(_call, listed))
    if len(calls) > MOST_CALLS:
        raise Invalid(f"it has {len(calls)} calls, and an answer may have {MOST_CALLS}")
    return calls


def call_of(answer: Output) -> Call:
    """The output's one call. Raises Invalid if it has none, or several."""
    call, *more = calls_in(answer)
    if more:
        raise Invalid("it must be one call, and not several")
    return call


def has_several(answer: Output | None) -> bool:
    return isinstance(answer, Calls) and len(answer.calls) > 1


def _call(value: JsonValue) -> Call:
    call = value if isinstance(value, dict) else {}
    name, arguments = call.get("name"), call.get("arguments", {})
    if isinstance(arguments, str):
        arguments = parse_json(arguments)
    if not isinstance(name, str) or not isinstance(arguments, dict) or call.keys() - _KEYS:
        raise Invalid(f'it must be {{"name": ..., "arguments": {{...}}}}, not {shorten(value)}')
    return Call(tool=name, arguments=arguments)


def read_calls(text: str) -> Output:
    """Calls as the model writes them, each with or without `CALL`. Raises Invalid."""
    calls: list[JsonValue] = []
    for line in _BETWEEN_CALLS.split(text):
        name, _, arguments = re.sub(rf"^{CALL}(?!\{{)", "", line).partition(" ")
        calls.append({"name": name, "arguments": parse_json(arguments)})
    return Output.of(calls if calls[1:] else calls[0])


def one_or_more(call: str) -> str:
    """A Lark expression for an answer's calls, from that for one."""
    return f'{call} ("\\n" {call}){{0,{MOST_CALLS - 1}}}'


def without_repeats(answer: Output, neighbours: Sequence[Memory]) -> Output:
    """Drops each call that repeats an earlier one, unless a similar task's answer has repeats."""

    def distinct(output: Output) -> Output:
        if not isinstance(output, Calls):
            return output
        first = dict.fromkeys(Calls((call,)) for call in output.calls)
        return Calls(tuple(one.calls[0] for one in first))

    if not has_several(answer) or any(distinct(one.answer) != one.answer for one in neighbours):
        return answer
    return distinct(answer)


def details_of(arguments: Mapping[str, JsonValue]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in arguments.items() if isinstance(value, str)]


def with_details(
    arguments: Mapping[str, JsonValue], new: Mapping[str, str]
) -> dict[str, JsonValue]:
    return {**arguments, **{name: new.get(text, text) for name, text in details_of(arguments)}}


def as_openai(id: str, call: Call) -> dict[str, Any]:
    function = {"name": call.tool, "arguments": to_json(call.arguments)}
    return {"id": id, "type": "function", "function": function}
