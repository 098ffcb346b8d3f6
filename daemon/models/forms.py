"""The forms in which a request can be put to a chat server, and the calls in its replies.

A prompt's calls are text, in the syntax that `Shape` gives. An answer's call is written so too.
"""

import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from habitd.daemon.models.base import ChatMessage, ChatReply, Prompt, Shape, StopReason
from habitd.daemon.text import to_json
from habitd.store.records import ToolSpec

Options = dict[str, object]  # fields of a chat request

NO_RESULT = "(not shown)"  # of an example's call; the API wants a result after each
# The server would take these for control tokens, even inside a message.
_CONTROL = re.compile(
    r"<(?=[|\uff5c]|/?s>|(start|end)_of_turn>|(bos|eos)>|/?tool_(call|response)>)"
    r"|\[(?=/?(INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\])"
)


class ToolCall(NamedTuple):
    tool: str
    arguments: dict[str, Any]

    @classmethod
    def of(cls, tool: object, arguments: object) -> "ToolCall | None":
        """None unless the arguments are an object, or its JSON."""
        with suppress(ValueError, RecursionError):
            value = json.loads(arguments) if isinstance(arguments, str) else arguments
            if isinstance(tool, str) and isinstance(value, dict):
                return cls(tool, value)
        return None

    def written(self, shape: Shape) -> str:
        return shape.opening(self.tool) + to_json(self.arguments)


@dataclass(frozen=True)
class Form:
    messages: list[ChatMessage]
    options: Options = field(default_factory=dict)


def as_text(prompt: Prompt, shape: Shape, *, explained: bool) -> Form:
    """The prompt as the local model gets it. `explained` adds the syntax of a call."""
    texts = list(_texts(prompt))
    if explained and shape.tools:
        example = ToolCall("NAME", {"argument": "value"}).written(shape)
        texts[0] = ("system", f"{prompt.system}\nWrite a call like this: {example}")
    return Form([_message(role, text) for role, text in texts])


def as_native(prompt: Prompt, shape: Shape, offered: Sequence[ToolSpec], *, must: bool) -> Form:
    """The tools in `tools`, and the prompt's calls and their results as tool messages."""
    messages = [_message("system", _without_manual(prompt.system, shape))]
    texts = list(_texts(prompt))
    for place, ((_, before), (role, text)) in enumerate(pairwise(texts)):
        if role == "assistant" and (calls := read_calls(text, shape)):
            asked = [_as_asked(_call_id(place, n), call) for n, call in enumerate(calls)]
            messages.append({"role": role, "content": "", "tool_calls": asked})
            continue
        if "tool_calls" in messages[-1] and (calls := read_calls(before, shape)):
            opening = rf"(?m)^(Result of|Error from) {re.escape(calls[0].tool)}: "
            is_result = not calls[1:] and re.search(opening, text)
            for number in range(len(calls)):
                result = _message("tool", text if is_result else NO_RESULT)
                result["tool_call_id"] = _call_id(place - 1, number)
                messages.append(result)
            if is_result:
                continue
        messages.append(_message(role, text))
    if not offered:
        return Form(messages)
    tools = json.loads(_inert(to_json([_declaration(tool) for tool in offered])))
    choice = "required" if must else "auto"
    one_call: Options = {} if shape.several else {"parallel_tool_calls": False}
    return Form(messages, {"tools": tools, "tool_choice": choice, **one_call})


def as_json(prompt: Prompt, shape: Shape, offered: Sequence[ToolSpec]) -> Form:
    """A call as a JSON answer, which a server can enforce on a model that knows no tools."""

    def rewritten(role: str, text: str) -> str:
        calls = read_calls(text, shape) if role == "assistant" else []
        listed: list[Any] = [{"name": call.tool, "arguments": call.arguments} for call in calls]
        return to_json(listed if listed[1:] else listed[0]) if listed else text

    texts = [(role, rewritten(role, text)) for role, text in _texts(prompt)]
    syntax = 'Answer with a call, in JSON: {"name": ..., "arguments": {...}}'
    texts[0] = ("system", f"{prompt.system}\n{syntax}")
    schema: dict[str, Any] = {"anyOf": []}
    for tool in offered:
        arguments = _parameters(tool)
        for key in {"$defs", "definitions"} & arguments.keys():  # references start at the root
            schema[key] = schema.get(key, {}) | arguments.pop(key)
        parts = {"name": {"const": tool.name}, "arguments": arguments}
        schema["anyOf"].append({"type": "object", "properties": parts, "required": [*parts]})
    if shape.several and any(read_calls(answer, shape)[1:] for _, answer in prompt.turns):
        schema["anyOf"].append({"type": "array", "items": {"anyOf": [*schema["anyOf"]]}})
    return Form([_message(role, text) for role, text in texts], response_format(schema))


def response_format(schema: Mapping[str, object]) -> Options:
    named = {"name": "answer", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def read_calls(text: str, shape: Shape) -> list[ToolCall]:
    """The text's one call, or that of each line. Empty if it is anything else."""
    if call := _read_call(text, shape):
        return [call]
    return _all([_read_call(line, shape) for line in text.split("\n") if line.strip()])


def _read_call(text: str, shape: Shape) -> ToolCall | None:
    """The call that the text writes. Without a prefix, only a known tool's name opens one."""
    prefixed = bool(shape.call_prefix) and text.startswith(shape.call_prefix)
    tool, _, arguments = text.removeprefix(shape.call_prefix).partition(" ")
    known = any(one.name == tool for one in shape.tools) and text.startswith(shape.opening(tool))
    return ToolCall.of(tool, arguments) if prefixed or known else None


def attempts_call(reply: ChatReply, shape: Shape) -> bool:
    return bool(reply.calls or (shape.call_prefix and reply.text.startswith(shape.call_prefix)))


def calls_in(reply: ChatReply, shape: Shape) -> list[ToolCall]:
    """The reply's calls, in any of the three forms. Only the first, if the shape takes one."""
    if reply.stop is not StopReason.DONE:
        return []
    names = {_api_name(tool.name): tool.name for tool in shape.tools}
    most = None if shape.several else 1

    def from_json(value: object) -> ToolCall | None:
        match value:
            case {"name": str(name), "arguments": given} if names.get(name, name) in names.values():
                return ToolCall.of(names.get(name, name), given)
        return None

    if reply.calls:
        return _all([ToolCall.of(names.get(one, one), given) for one, given in reply.calls[:most]])
    with suppress(ValueError, RecursionError):
        value = json.loads(reply.text)
        return _all([*map(from_json, value if isinstance(value, list) else [value])])[:most]
    return read_calls(reply.text, shape)[:most]


def _all(calls: Sequence[ToolCall | None]) -> list[ToolCall]:
    return [*filter(None, calls)] if all(calls) else []


def _call_id(place: int, number: int) -> str:
    """Of nine letters and digits, as Mistral's templates demand."""
    return f"call{1000 * number + place:05}"


def _as_asked(id: str, call: ToolCall) -> Options:
    function = {"name": _api_name(call.tool), "arguments": _inert(to_json(call.arguments))}
    return {"id": id, "type": "function", "function": function}


def _texts(prompt: Prompt) -> Iterator[tuple[str, str]]:
    yield "system", prompt.system
    for question, answer in prompt.turns:
        yield from (("user", question), ("assistant", answer))
    yield "user", prompt.question


def _message(role: str, text: str) -> ChatMessage:
    return {"role": role, "content": _inert(text)}


def _inert(text: str) -> str:
    return _CONTROL.sub("\\g<0>\u200b", text)


def _without_manual(system: str, shape: Shape) -> str:
    for part in filter(None, shape.manual):
        before, found, after = f"\n{system}".rpartition(f"\n{part}")
        system = (before + after).removeprefix("\n") if found else system
    return system


def _api_name(tool: str) -> str:
    """OpenAI takes up to 64 letters, digits, hyphens and underscores."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", tool)
    return tool if plain[:64] == tool else f"{plain[:55]}_{zlib.crc32(tool.encode()):08x}"


def _declaration(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": _api_name(tool.name), "description": tool.description}
    return {"type": "function", "function": function | {"parameters": _parameters(tool)}}


def _parameters(tool: ToolSpec) -> dict[str, Any]:
    return {"type": "object", "properties": {}, **tool.parameters}
