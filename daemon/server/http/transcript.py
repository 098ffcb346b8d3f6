"""Follows upstream's reply to a chat request as it passes, and puts the task's id into it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.models.base import Usage
from habitd.daemon.models.openai import ReplyCollector
from habitd.daemon.models.upstream import as_option
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.store.errors import HabitError
from habitd.store.outputs import Output, Text

CHARACTERS_A_TOKEN = 4  # if upstream does not count them
LONGEST_LABEL = 100  # characters


@dataclass
class Transcript:
    id: str | None  # the task's, if the request is one
    reply: ReplyCollector = field(default_factory=ReplyCollector)
    readable: bool = True
    _rest: bytes = b""
    _ending: bytes = b""
    _done: bool = False

    def whole(self, body: bytes) -> bytes:
        """A reply that was not streamed, as the caller gets it."""
        return self._follow(body, "message")

    def feed(self, chunk: bytes) -> bytes:
        """The whole lines of a stream so far. Those from its last word on wait for `ending`."""
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        passed = b""
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
                line = b"data: " + self._follow(data, "delta")
            self._done |= line.replace(b" ", b"").startswith(b"data:[DONE]")
            if self.id and self.reply.finish_reason:
                self._ending += line + b"\n"
            else:
                passed += line + b"\n"
        return passed

    def ending(self) -> bytes:
        """Raises HabitError if the stream stopped with no last word, and no error of its own."""
        if self.readable and not (
            self._done or self.reply.finish_reason or b"[DONE]" in self._rest
        ):
            raise HabitError("upstream's stream broke off")
        return self._ending + self._rest

    def usage(self, request: dict[str, Any]) -> Usage:
        """Upstream's own count, or else an estimate from the text."""
        if self.reply.usage:
            return self.reply.usage
        asked = _characters(request["messages"]) + _characters(request.get("tools"))
        said = len(self.reply.text) + self.reply.reasoning + _characters(self.reply.calls)
        return Usage(-(-asked // CHARACTERS_A_TOKEN), -(-said // CHARACTERS_A_TOKEN))

    def output(self, prompter: Prompter) -> Output:
        """The reply in the form that this caller is given local answers in. Raises Invalid."""
        reply, format = self.reply.whole(), prompter.format
        if not self.readable or self.reply.finish_reason not in ("stop", "tool_calls"):
            raise Invalid("it was cut off, or is no chat completion")
        if reply.calls:
            calls: list[JsonValue] = [
                {"name": name, "arguments": parse_json(given or "{}")}
                for name, given in reply.calls
            ]
            return format.check(Output.of(calls if calls[1:] else calls[0]))
        if prompter.spec.output == "text":  # a caller may rely on a code fence
            return format.check(Text(self.reply.text.rpartition("</think>")[2]))
        if prompter.spec.output != "label":
            return format.check(format.read(reply.text))
        if "\n" in reply.text or len(reply.text) > LONGEST_LABEL:
            raise Invalid("it is no label")
        return format.check(Text(as_option(reply.text, tuple(format.descriptions()))))

    def _follow(self, data: bytes, key: str) -> bytes:
        try:
            self.reply.add(data, key)
        except HabitError:
            self.readable = False
            return data
        with suppress(ValueError):
            body = json.loads(data) | ({"id": self.id} if self.id else {})
            if self.reply.finish_reason:
                body["habitd"] = {"route": "upstream"}
            return json.dumps(body).encode()
        return data


def _characters(value: object) -> int:
    """Of the strings in a value, less the data of images and the like."""
    if isinstance(value, str):
        return 0 if value.startswith("data:") else len(value)
    parts = value.values() if isinstance(value, dict) else value
    return sum(map(_characters, parts)) if isinstance(parts, Iterable) else 0
