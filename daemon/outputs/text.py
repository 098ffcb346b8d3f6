"""Text, where a caller may bring tools or a schema of its own."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from habitd.daemon.outputs.base import CALL, HOW_TO_CALL, Invalid, OutputFormat, literal
from habitd.daemon.outputs.frames import Frame
from habitd.daemon.outputs.json import JsonFormat, parse_json
from habitd.daemon.outputs.tool_calls import (
    ToolCallFormat,
    calls_in,
    one_or_more,
    read_calls,
    without_repeats,
)
from habitd.daemon.text import to_json
from habitd.store.experience import Memory
from habitd.store.outputs import Calls, Output, Text
from habitd.store.records import Call, ToolSpec

_WHEN_TO_CALL = (
    "Answer greetings and questions in plain words. To use a tool, start your reply with CALL, "
    'like this: CALL tool_name {"argument": "value"}'
)
_RECORD = "{}"
_IDENTIFIER = re.compile(r"(?=.*(\w[_.-]\w|[a-z][A-Z]))[\w.-]+", re.ASCII)


class TextFormat(OutputFormat):
    """Text, or calls for the caller to run. Memory and training take calls to any tool."""

    def check(self, answer: Output) -> Output:
        listed = answer.value if isinstance(answer.value, list) else [answer.value]
        if listed and all(isinstance(one, dict) and "arguments" in one for one in listed):
            calls = calls_in(answer)
            if all(call.tool.split() == [call.tool] for call in calls):
                return Calls(calls)
        return super().check(answer)

    def as_meant(self, expected: Output) -> Output:
        """Reads text that spells calls as those calls: a cell or a flag can hold only text."""
        with suppress(Invalid):
            if isinstance(expected, Text) and expected.text.startswith(CALL):
                return self.check(read_calls(expected.text))
            if isinstance(expected, Text):
                value = parse_json(expected.text)
                if isinstance(value, dict | list):
                    meant = Output.of(value)
                    return (TextFormat() if isinstance(meant, Calls) else self).check(meant)
        return expected

    def write(self, answer: Output) -> str:
        if isinstance(answer, Calls):
            return "\n".join(f"{CALL}{one.tool} {to_json(one.arguments)}" for one in answer.calls)
        return str(answer)

    def read(self, text: str) -> Output:
        if text.startswith(CALL) and text.removeprefix(CALL).partition(" ")[2].startswith("{"):
            with suppress(Invalid):
                return read_calls(text)
        return Text(text)

    def repair(self, input: str, answer: Output, neighbours: Sequence[Memory]) -> Output:
        return without_repeats(answer, neighbours)

    def choice(self, answer: Output) -> str:
        return f"{CALL}{answer.calls[0].tool}" if isinstance(answer, Calls) else str(answer)

    def fields(self) -> Mapping[str, Collection[str] | None]:
        return {}

    def to_frame(self, answer: Output) -> Frame | None:
        """One call, the fields of a text that spells a JSON object, or else the text as a class."""
        if isinstance(answer, Calls):
            call, *more = answer.calls
            return None if more else Frame(self.choice(answer), call.arguments)
        with suppress(Invalid):
            if isinstance(record := parse_json(str(answer)), dict):
                return Frame(_RECORD, record)
        return Frame(str(answer), {})

    def from_frame(self, frame: Frame) -> Output:
        if frame.choice.startswith(CALL):
            return Calls((Call(tool=frame.choice.removeprefix(CALL), arguments={**frame.fields}),))
        return Text(to_json({**frame.fields}) if frame.choice == _RECORD else frame.choice)


class TextOrCallFormat(TextFormat):
    """The format of one chat request: text, or calls to the request's own tools."""

    menu_tokens = 4096  # as no vote knows a caller's tools at first

    def __init__(self, tools: ToolCallFormat | None, *, must_call: bool = False) -> None:
        super().__init__(reserved=CALL)
        self._tools, self.must_call = tools, must_call

    @property
    def tools(self) -> list[ToolSpec]:
        return self._tools.tools if self._tools else []

    def brief(self) -> str:
        return HOW_TO_CALL if self._tools else ""

    def menu(self) -> str:
        return self._tools.menu() if self._tools else ""

    def abridged(self) -> Sequence[OutputFormat]:
        if not self._tools:
            return ()
        menus = [f"{menu}\n{_WHEN_TO_CALL}" for menu in self._tools.abridged_menus()]
        return [_Abridged(self._tools, menu, must_call=self.must_call) for menu in (*menus, "")]

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        text = super().grammar(known, rejected)
        if not self._tools:
            return text
        calls = f"answer: {one_or_more('line')}"
        first = calls if self.must_call else text.replace("answer:", f"{calls} |", 1)
        return f"{first}\nline: {literal(CALL)} tool\n{self._tools.rules('tool')}"

    def renamed(self, answer: Output, known: Collection[str] = ()) -> Output:
        return self._tools.renamed(answer, known) if self._tools else answer

    def check(self, answer: Output) -> Output:
        if self._tools and (self.must_call or not isinstance(answer, Text)):
            return self._tools.check(answer)
        return OutputFormat.check(self, answer)


class _Abridged(TextOrCallFormat):
    """Text or a call, with less said of each tool. With no menu, nothing is said of calls.

    Among many tools a small model forgets `CALL`, so an answer that opens with the name of one is
    a call too, unless that name is an ordinary word. So is a valid call in JSON.
    """

    def __init__(self, tools: ToolCallFormat, menu: str, *, must_call: bool) -> None:
        super().__init__(tools, must_call=must_call)
        self._menu = menu
        names = (tool.name for tool in tools.tools)
        self._names = tuple(name for name in names if _IDENTIFIER.fullmatch(name))
        self._reserved = f"({'|'.join((CALL, *self._names))})".replace(".", r"\.")

    def brief(self) -> str:
        return ""

    def menu(self) -> str:
        return self._menu

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        call = f"\nline: {literal(CALL)}"
        return super().grammar(known, rejected).replace(call, f"{call}?", 1)

    def read(self, text: str) -> Output:
        is_call = self.must_call or text.startswith(self._names)
        return self.as_meant(super().read(CALL + text.removeprefix(CALL) if is_call else text))


class JsonTextFormat(OutputFormat):
    """JSON to a caller's schema, kept as the text that a text agent remembers."""

    def __init__(self, json: JsonFormat) -> None:
        super().__init__()
        self._json, self.json_schema = json, json.json_schema

    def brief(self) -> str:
        return self._json.brief()

    def fields(self) -> Mapping[str, Collection[str] | None]:
        return {}

    def to_frame(self, answer: Output) -> Frame | None:
        return TextFormat().to_frame(answer)

    def from_frame(self, frame: Frame) -> Output:
        return TextFormat().from_frame(frame)

    def grammar(self, known: Collection[str], rejected: Collection[Output] = ()) -> str:
        return self._json.grammar(known, rejected)

    def check(self, answer: Output) -> Output:
        value = Output.of(parse_json(answer.text)) if isinstance(answer, Text) else answer
        return Text(self._json.write(self._json.check(value)))
