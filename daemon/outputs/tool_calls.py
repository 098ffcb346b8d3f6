"""A call to one of the owner's tools. The model writes it short: `name {"argument": value}`."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import JsonValue

from habitd.daemon.outputs.base import Invalid, OutputFormat, literal
from habitd.daemon.outputs.json import Schema, in_order, parse_json
from habitd.daemon.outputs.slots import Precedent, completed, requoted
from habitd.daemon.text import shorten, to_json, unknown, unslug
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.store.outputs import Calls, Output
from habitd.store.records import Call, ToolSpec

_KEYS = {"name", "arguments"}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Schema

    @cached_property
    def required(self) -> list[str]:
        return list(self.schema.value.get("required", ()))

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return {name: {} for name in self.required} | dict(self.schema.value.get("properties", {}))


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
        return cls(_read_tools(listed, source))

    @property
    def tools(self) -> list[ToolSpec]:
        return [
            ToolSpec(name=tool.name, description=tool.description, parameters=tool.schema.value)
            for tool in self._tools.values()
        ]

    def joined(self, other: "ToolCallFormat") -> "ToolCallFormat":
        return ToolCallFormat(self._tools | other._tools)

    def menu(self) -> str:
        return self._menu

    @cached_property
    def _menu(self) -> str:
        lines = (
            f"{tool.name}({', '.join(tool.parameters)}) {tool.description}".strip()
            for tool in self._tools.values()
        )
        return "\n".join(("Tools:", *lines))

    def descriptions(self) -> dict[str, str]:
        return {name: f"{unslug(name)}. {tool.description}" for name, tool in self._tools.items()}

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        return self.rules("answer")

    def rules(self, top: str) -> str:
        if top not in self._rules:
            self._rules[top] = self._compose(top)
        return self._rules[top]

    def _compose(self, top: str) -> str:
        """Required arguments come first; the others in any order, as the input mentions them."""
        values: dict[str, str] = {}  # one rule for each distinct schema

        def pair(tool: Tool, name: str) -> str:
            rule = tool.schema.rule(tool.parameters[name])
            value = values.setdefault(rule, f"{top}_{len(values)}")
            return f"{literal(to_json(name) + ': ')} {value}"

        calls = []
        for tool in self._tools.values():
            body = ' ", " '.join(pair(tool, name) for name in tool.required)
            if optional := [pair(tool, n) for n in tool.parameters if n not in tool.required]:
                one = f"({' | '.join(optional)})"
                body = f'{body} (", " {one})*' if body else f'({one} (", " {one})*)?'
            calls.append(f'{literal(tool.name + " {")} {body} "}}"')
        rules = (f"{name}: {rule}" for rule, name in values.items())
        return "\n".join((f"{top}: {' | '.join(calls)}", *rules))

    def check(self, answer: Output) -> Output:
        call = call_of(answer)
        if not (tool := self._tools.get(call.tool)):
            raise Invalid(unknown("tool", call.tool, self._tools))
        if undeclared := [key for key in call.arguments if key not in tool.parameters]:
            raise Invalid(unknown(f"{call.tool} argument", undeclared[0], tool.parameters))
        tool.schema.check(call.arguments)
        return Calls((call,))

    def write(self, answer: Output) -> str:
        call = call_of(answer)
        tool, given = self._tools[call.tool], call.arguments
        names = dict.fromkeys([*tool.required, *given])
        return f"{tool.name} {to_json({n: in_order(given[n], tool.parameters[n]) for n in names})}"

    def read(self, text: str) -> Output:
        name, _, arguments = text.partition(" ")
        return Output.of({"name": name, "arguments": parse_json(arguments)})

    def repair(self, input: str, answer: Output, neighbours: Sequence[Memory]) -> Output:
        call, calls = call_of(answer), [(one.input, call_of(one.answer)) for one in neighbours]
        alike = [Precedent(text, one.arguments) for text, one in calls if one.tool == call.tool]
        arguments = completed(input, requoted(input, call.arguments, alike), alike)
        return Calls((Call(tool=call.tool, arguments=arguments),))

    def choice(self, answer: Output) -> str:
        return call_of(answer).tool

    def reusable(self, answer: Output) -> bool:
        return not call_of(answer).arguments

    def details(self, answer: Output) -> list[tuple[str, str]]:
        return details_of(call_of(answer).arguments)

    def with_details(self, answer: Output, new: Mapping[str, str]) -> Output:
        call = call_of(answer)
        return Calls((Call(tool=call.tool, arguments=with_details(call.arguments, new)),))


def call_of(answer: Output) -> Call:
    """The output's one call. Its arguments may be missing, or JSON text as in OpenAI's API."""
    if isinstance(answer, Calls) and len(answer.calls) == 1:
        return answer.calls[0]
    call = answer.value if isinstance(answer.value, dict) else {}
    name, arguments = call.get("name"), call.get("arguments", {})
    if isinstance(arguments, str):
        arguments = parse_json(arguments)
    if not isinstance(name, str) or not isinstance(arguments, dict) or call.keys() - _KEYS:
        raise Invalid(
            f'it must be {{"name": ..., "arguments": {{...}}}}, not {shorten(answer.value)}'
        )
    return Call(tool=name, arguments=arguments)


def details_of(arguments: Mapping[str, JsonValue]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in arguments.items() if isinstance(value, str)]


def with_details(
    arguments: Mapping[str, JsonValue], new: Mapping[str, str]
) -> dict[str, JsonValue]:
    return {**arguments, **{name: new.get(text, text) for name, text in details_of(arguments)}}


def _read_tools(listed: Any, source: str) -> dict[str, Tool]:
    """Reads OpenAI's list of tools, with or without the `function` wrapper, or MCP's."""
    if isinstance(listed, dict):
        listed = listed.get("tools")
    if not isinstance(listed, list) or not listed:
        raise HabitError(f"{source} must hold a list of tools")
    tools: dict[str, Tool] = {}
    for number, entry in enumerate(listed, start=1):
        entry = entry.get("function", entry) if isinstance(entry, dict) else entry
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str) or not re.fullmatch(r"\S+", name):
            raise HabitError(f"tool {number} in {source} needs a name without spaces")
        if name in tools:
            raise HabitError(f"{source} lists the tool {name} twice")
        parameters = entry.get("parameters") or entry.get("inputSchema") or {}
        schema = Schema(parameters, f"`parameters` of {name} in {source}")
        tools[name] = Tool(name, str(entry.get("description") or ""), schema)
    return tools


def as_openai(id: str, call: Call) -> dict[str, Any]:
    function = {"name": call.tool, "arguments": to_json(call.arguments)}
    return {"id": id, "type": "function", "function": function}
