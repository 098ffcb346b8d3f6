"""A conversation in OpenAI's shape, as a request or a training file has it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ConfigDict

from habitd.daemon.agent.payloads import Payload
from habitd.daemon.outputs.json import parse_json
from habitd.daemon.outputs.text import TextFormat
from habitd.daemon.outputs.tool_calls import MOST_CALLS
from habitd.daemon.outputs.tool_names import name_of as name_of
from habitd.daemon.text import storable
from habitd.store.errors import HabitError
from habitd.store.outputs import Calls, Output, Text
from habitd.store.records import Call, Step


class Lenient(Payload):
    """Ignores unknown fields, since clients send many that mean nothing here."""

    model_config = ConfigDict(extra="ignore")


class Part(Lenient):
    type: str
    text: str = ""


class Function(Lenient):
    name: str
    arguments: str | dict[str, Any] = ""


class ToolCall(Lenient):
    id: str = ""
    function: Function

    @property
    def call(self) -> Call:
        given = self.function.arguments
        arguments = parse_json(given or "{}") if isinstance(given, str) else given
        if not isinstance(arguments, dict):
            raise HabitError(f"the arguments of {self.function.name[:80]} must be a JSON object")
        return Call(tool=self.function.name, arguments=arguments)


class Message(Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str = ""
    weight: float = 1

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        if others := [part.type for part in self.content if part.type != "text"]:
            raise HabitError(f"habitd reads only text, and a message has {others[0][:80]}")
        return "\n".join(part.text for part in self.content)


@dataclass
class Exchange:
    """A user's message, with the assistant's replies and the tool results that follow it."""

    input: str
    answer: Output | None = None  # the first: text, or calls
    last_reply: str = ""
    replies: list[Message] = field(default_factory=list)  # the assistant's, empty ones too
    calls: dict[str, Call] = field(default_factory=dict)  # by id
    steps: list[Step] = field(default_factory=list)
    _results: Counter[str] = field(default_factory=Counter)  # of the latest call with each id

    @property
    def turn(self) -> tuple[str, str]:
        return self.input, TextFormat().write(self.answer) if self.answer else ""

    def add(self, message: Message) -> None:
        if message.role == "tool":
            if not (call := self.calls.get(message.tool_call_id)):
                raise HabitError("a tool message's `tool_call_id` names no call before it")
            self._results[message.tool_call_id] += 1
            if self._results[message.tool_call_id] > MOST_CALLS:  # each is stored with its call
                raise HabitError(f"one `tool_call_id` has more than {MOST_CALLS} results")
            self.steps.append(Step(call=call, result=storable(message.text), acts=True))
            return
        calls = [(one.id, one.call) for one in message.tool_calls or ()]
        self.calls.update(calls)
        for id, _ in calls:
            del self._results[id]
        self.replies.append(message)
        self.last_reply = message.text
        if self.answer is None:
            said = Text(message.text) if message.text else None
            self.answer = Calls(tuple(call for _, call in calls)) if calls else said


def exchanges(messages: list[Message]) -> list[Exchange]:
    """Joins consecutive user messages, and drops what the assistant says before the first."""
    found: list[Exchange] = []
    for message in messages:
        if message.role == "user":
            if found and not found[-1].replies:
                found[-1].input += f"\n{message.text}"
            else:
                found.append(Exchange(message.text))
        elif found and message.role in ("assistant", "tool"):
            found[-1].add(message)
    return found


def stand_in_id(number: int) -> str:
    """For a call that came with no id. Some servers take only nine letters or digits."""
    return f"noid{number:05}"


def is_stand_in(id: str) -> bool:
    return id.startswith("noid") and id[4:].isdigit()


def system_text(messages: list[Message]) -> str:
    return "\n".join(one.text for one in messages if one.role in ("system", "developer"))
