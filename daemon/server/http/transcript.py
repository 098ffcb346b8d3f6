"""Follows upstream's reply to a chat request as it passes, and puts the task's id into it."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.models.base import Usage
from habitd.daemon.models.openai import ReplyCollector
from habitd.daemon.models.upstream import option_in
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import parse_json
from habitd.daemon.text import to_json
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
            if self.id and self.reply.finish_reason:
                self._ending += line + b"\n"
            else:
                passed += line + b"\n"
        return passed

    def ending(self) -> bytes:
        return self._ending + self._rest

    def usage(self, request: dict[str, Any]) -> Usage:
        if self.reply.usage:
            return self.reply.usage
        parts = (
            message.get("content") for message in request["messages"] if isinstance(message, dict)
        )
        texts = (
            p.get("text") if isinstance(p, dict) else p
            for one in parts
            for p in (one if isinstance(one, list) else [one])
        )
        asked = sum(len(text) for text in texts if isinstance(text, str)) + len(
            to_json(request.get("tools") or "")
        )
        said = len(self.reply.text) + sum(
            len(name + arguments) for name, arguments in self.reply.calls
        )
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
        if prompter.spec.output != "label":
            return format.check(format.read(reply.text) if not format.tools else Text(reply.text))
        if "\n" in reply.text or len(reply.text) > LONGEST_LABEL:
            raise Invalid("it is no label")
        return format.check(Text(option_in(reply.text, tuple(format.descriptions()))))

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
