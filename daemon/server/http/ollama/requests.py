"""Ollama's requests, and each as a chat completion request."""

from typing import Any, Literal

from pydantic import Field

from habitd.daemon.agent.messages import Function, Lenient, stand_in_id
from habitd.daemon.text import as_text, shorten
from habitd.store.errors import HabitError

MOST_LISTED = 256  # calls of one message, among which each result is looked for

_IMAGES = {"/9j/": "jpeg", "UklGR": "webp", "R0lGO": "gif"}  # by how their base64 opens; else PNG


class Named(Lenient):
    model: str = ""
    name: str = ""  # as older clients say
    stream: bool | None = None

    @property
    def streams(self) -> bool:
        return self.stream is not False


class Options(Lenient):
    """Those that OpenAI's API has too."""

    num_predict: int | None = None  # below 1 is no limit
    stop: str | list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None


class ToolCall(Lenient):
    id: str | None = None
    function: Function


class Message(Lenient):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    images: list[str] | None = None
    tool_calls: list[ToolCall] | None = Field(None, max_length=MOST_LISTED)
    tool_call_id: str | None = None
    tool_name: str | None = None


class Asking(Named):
    """What a chat and a lone prompt have in common."""

    format: Literal["", "json"] | dict[str, Any] | None = None
    options: Options | None = None
    think: bool | str | None = None
    keep_alive: float | str | None = None
    tools: list[dict[str, Any]] | None = None
    metadata: dict[str, Any] | None = None

    def said(self) -> list[Message]:
        """Empty if the request only loads or unloads the model."""
        raise NotImplementedError

    def as_openai(self, model: str) -> dict[str, Any]:
        options = (self.options or Options()).model_dump(exclude_none=True)
        body = {"model": model, "messages": _messages(self.said()), "stream": self.streams}
        if (most := options.pop("num_predict", 0)) > 0:
            body["max_tokens"] = most
        if self.streams:
            body["stream_options"] = {"include_usage": True}
        if self.tools:
            body["tools"] = [{"type": "function"} | tool for tool in self.tools]
        if self.format == "json":
            body["response_format"] = {"type": "json_object"}
        elif self.format:
            schema = {"name": "answer", "schema": self.format}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if isinstance(self.think, str):  # a model that cannot reason refuses the field
            body["reasoning_effort"] = self.think
        if subject := (self.metadata or {}).get("subject"):
            body["metadata"] = {"subject": subject}
        return body | options


class Chat(Asking):
    messages: list[Message] | None = None

    def said(self) -> list[Message]:
        return self.messages or []


class Generate(Asking):
    prompt: str | None = None
    system: str | None = None
    images: list[str] | None = None
    suffix: str | None = None
    template: str | None = None
    raw: bool | None = None
    context: list[int] | None = None

    def said(self) -> list[Message]:
        for name in ("suffix", "template", "raw", "context"):
            if getattr(self, name):
                raise HabitError(f"`{name}` is not supported, as habitd writes each prompt itself")
        system = [Message(role="system", content=self.system)] if self.system else []
        asked = Message(role="user", content=self.prompt, images=self.images)
        return [*system, asked] if self.prompt else []


def _messages(said: list[Message]) -> list[dict[str, Any]]:
    """A result answers the first open call with its id, or name, or else any.

    Every call gets a stand-in id: no reply has ids, so any that comes back is the client's own.
    """
    found, open_calls, count = list[dict[str, Any]](), dict[str, ToolCall](), 0
    for place, message in enumerate(said):
        new: dict[str, Any] = {"role": message.role, "content": _content(message)}
        if message.role == "tool":
            if not (id := _answered_by(message, open_calls)):
                if all(one["role"] == "system" for one in found):  # its call was trimmed away
                    continue
                of = f" of {shorten(message.tool_name)}" if message.tool_name else ""
                raise HabitError(f"`messages.{place}` is a result{of}, and no call waits for it")
            new["tool_call_id"] = id
            del open_calls[id]
        elif message.role != "system":
            open_calls = {}
        for call in message.tool_calls or ():
            count += 1
            open_calls[id := stand_in_id(count)] = call
            arguments = as_text(call.function.arguments or {})
            function = {"name": call.function.name, "arguments": arguments}
            new.setdefault("tool_calls", []).append(
                {"id": id, "type": "function", "function": function}
            )
        found.append(new)
    return found


def _answered_by(result: Message, open_calls: dict[str, ToolCall]) -> str | None:
    theirs, name = result.tool_call_id, result.tool_name
    by_id = (id for id, call in open_calls.items() if theirs and call.id == theirs)
    by_name = (id for id, call in open_calls.items() if not name or call.function.name == name)
    return next(by_id, None) or next(by_name, None)


def _content(message: Message) -> str | list[dict[str, Any]]:
    text = message.content or ""
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}]
    for image in message.images or ():
        kind = next((kind for start, kind in _IMAGES.items() if image.startswith(start)), "png")
        url = f"data:image/{kind};base64,{image}"
        parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts if message.images else text
