"""A call to one of the owner's tools. The model writes it short: `name {"argument": value}`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from pydantic import JsonValue

from habitd.daemon.outputs.base import Invalid, OutputFormat, literal
from habitd.daemon.outputs.frames import Frame
from habitd.daemon.outputs.json import in_order, parse_json
from habitd.daemon.outputs.schema_grammar import compiles, rule_for_type
from habitd.daemon.outputs.slots import Precedent, completed, requoted
from habitd.daemon.outputs.tool import Signature, Tool, read_tools
from habitd.daemon.text import shorten, to_json, unknown, unslug
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.store.outputs import Calls, Output
from habitd.store.records import Call, ToolSpec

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

    def only(self, name: str) -> "ToolCallFormat":
        return ToolCallFormat({name: self._tools[name]})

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
        return self.rules("answer")

    def rules(self, top: str) -> str:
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
        call = call_of(answer)
        if not (tool := self._tools.get(call.tool)):
            raise Invalid(unknown("tool", call.tool, self._tools))
        undeclared = [key for key in call.arguments if key not in tool.parameters]
        if undeclared and all(one.others is False for one in tool.signatures):
            raise Invalid(unknown(f"{call.tool} argument", undeclared[0], tool.parameters))
        tool.schema.check(call.arguments)
        return Calls((call,))

    def write(self, answer: Output) -> str:
        call = call_of(answer)
        tool, given = self._tools[call.tool], call.arguments
        signature = next((one for one in tool.signatures if one.takes(given)), tool.signatures[0])
        names = [name for name in (*signature.required, *given) if name in given]
        ordered = {name: in_order(given[name], signature.parameters.get(name)) for name in names}
        return f"{tool.name} {to_json(ordered)}"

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

    def fields(self) -> Mapping[str, Collection[str] | None]:
        return {name: tool.parameters for name, tool in self._tools.items()}

    def to_frame(self, answer: Output) -> Frame:
        call = call_of(answer)
        return Frame(call.tool, call.arguments)

    def from_frame(self, frame: Frame) -> Output:
        return Calls((Call(tool=frame.choice, arguments={**frame.fields}),))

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


def as_openai(id: str, call: Call) -> dict[str, Any]:
    function = {"name": call.tool, "arguments": to_json(call.arguments)}
    return {"id": id, "type": "function", "function": function}
