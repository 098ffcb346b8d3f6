"""Text, where a caller may bring tools or a schema of its own."""

from collections.abc import Collection
from contextlib import suppress

from habitd.daemon.outputs.base import CALL, HOW_TO_CALL, Invalid, OutputFormat, literal
from habitd.daemon.outputs.json import JsonFormat, parse_json
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.text import to_json
from habitd.store.events import Answer


class TextFormat(OutputFormat):
    """Text, or a call for the caller to run. Memory and training take a call to any tool."""

    def check(self, answer: Answer) -> Answer:
        match answer:
            case {"name": str(name), "arguments": given, **more} if not more:
                arguments = parse_json(given) if isinstance(given, str) else given
                if isinstance(arguments, dict) and name.split() == [name]:
                    return {"name": name, "arguments": arguments}
        return super().check(answer)

    def as_meant(self, expected: Answer) -> Answer:
        """A cell, a flag or a form's field can only spell a call."""
        with suppress(Invalid):
            if isinstance(expected, str) and isinstance(call := parse_json(expected), dict):
                return self.check(call)
        return expected

    def write(self, answer: Answer) -> str:
        if isinstance(answer, dict):
            return f"{self.choice(answer)} {to_json(answer['arguments'])}"
        return str(answer)

    def read(self, text: str) -> Answer:
        name, _, arguments = text.removeprefix(CALL).partition(" ")
        if text.startswith(CALL) and arguments.startswith("{"):
            with suppress(Invalid):
                return {"name": name, "arguments": parse_json(arguments)}
        return text

    def choice(self, answer: Answer) -> str:
        return f"{CALL}{answer['name']}" if isinstance(answer, dict) else str(answer)


class TextOrCallFormat(TextFormat):
    """Of one request: a call must be to one of its tools, of which there may be none."""

    menu_tokens = 4096  # as no vote knows a caller's tools at first

    def __init__(self, tools: ToolCallFormat | None, *, must_call: bool = False) -> None:
        super().__init__(reserved=CALL)
        self._tools, self._must_call = tools, must_call

    def brief(self) -> str:
        return HOW_TO_CALL if self._tools else ""

    def menu(self) -> str:
        return self._tools.menu() if self._tools else ""

    def grammar(self, known: Collection[str], rejected: Collection[Answer] = ()) -> str:
        text = super().grammar(known, rejected)
        if not self._tools:
            return text
        call = f"answer: {literal(CALL)} tool"
        first = call if self._must_call else text.replace("answer:", f"{call} |", 1)
        return f"{first}\n{self._tools.rules('tool')}"

    def check(self, answer: Answer) -> Answer:
        if self._tools and (self._must_call or isinstance(answer, dict)):
            return self._tools.check(answer)
        return OutputFormat.check(self, answer)


class JsonTextFormat(OutputFormat):
    """JSON to a caller's schema, kept as the text that a text agent remembers."""

    def __init__(self, json: JsonFormat) -> None:
        super().__init__()
        self._json = json

    def brief(self) -> str:
        return self._json.brief()

    def grammar(self, known: Collection[str], rejected: Collection[Answer] = ()) -> str:
        return self._json.grammar(known, rejected)

    def check(self, answer: Answer) -> Answer:
        value = parse_json(answer) if isinstance(answer, str) else answer
        return self._json.write(self._json.check(value))
