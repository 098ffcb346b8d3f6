"""A chat completion, whole or streamed, as Ollama's reply."""

import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from habitd.daemon.models.openai import ReplyCollector
from habitd.daemon.outputs.json import parse_json
from habitd.daemon.server.http.ollama.requests import Asking, Chat
from habitd.daemon.server.http.openai import ROUTE
from habitd.daemon.text import shorten, storable
from habitd.store.errors import HabitError

NDJSON = "application/x-ndjson"


@dataclass
class Reply:
    """The reply to one request."""

    asked: Asking
    _start: int = field(default_factory=time.monotonic_ns)
    _collected: ReplyCollector = field(default_factory=ReplyCollector)
    _marks: dict[str, Any] = field(default_factory=dict)  # the task's `id`, and `habitd`

    def to_loading(self) -> Response:
        """The reply to a request with nothing to answer. The model stays loaded in any case."""
        reason = "unload" if self.asked.keep_alive in (0, "0", "0s", "0m") else "load"
        line = self._line({}, {"done": True, "done_reason": reason})
        return Response(line, media_type="application/json")

    def of(self, completion: Response) -> Response:
        if completion.status_code != 200:  # upstream's refusal
            raise HTTPException(completion.status_code, _error_in(bytes(completion.body)))
        headers = {ROUTE: completion.headers[ROUTE]}
        if self.asked.streams:
            lines, after = self._lines(completion), completion.background
            return StreamingResponse(lines, 200, headers, NDJSON, after)
        try:
            said = self._add(bytes(completion.body), "message") | self._calls()
        except HabitError as error:
            raise HTTPException(502, str(error)) from None
        return Response(self._line(said, self._ending()), 200, headers, "application/json")

    async def _lines(self, completion: Response) -> AsyncIterator[str]:
        """Calls come in one line, once they are whole."""
        try:
            async for data in _events(completion):
                if said := self._add(data, "delta"):
                    yield self._line(said, {"done": False})
            if not (self._collected.finish_reason or self._collected.text or self._collected.calls):
                raise HabitError("upstream sent no chat completion")
            if calls := self._calls():
                yield self._line(calls, {"done": False})
            yield self._line({}, self._ending())
        except HabitError as error:
            yield json.dumps({"error": str(error)}) + "\n"

    def _add(self, data: bytes, key: str) -> dict[str, Any]:
        """The text and the reasoning that this body or chunk adds."""
        try:
            said = {"content": self._collected.add(data, key)}
        except HabitError:
            raise HabitError(_error_in(data)) from None
        body = json.loads(data)
        self._marks |= {name: body[name] for name in ("id", "habitd") if name in body}
        if body["choices"] and self.asked.think is not False:
            message = body["choices"][0][key]
            said["thinking"] = message.get("reasoning") or message.get("reasoning_content")
        return {name: text for name, text in said.items() if text}

    def _calls(self) -> dict[str, Any]:
        calls = []
        for index, (name, given) in enumerate(self._collected.calls):
            arguments = None
            with suppress(HabitError):
                arguments = parse_json(given or "{}")
            if not isinstance(arguments, dict):
                raise HabitError(f"upstream's arguments for {shorten(name)} are no JSON object")
            calls.append({"function": {"index": index, "name": name, "arguments": arguments}})
        return {"tool_calls": calls} if calls else {}

    def _ending(self) -> dict[str, Any]:
        reason = "length" if self._collected.finish_reason == "length" else "stop"
        ending = {"done": True, "done_reason": reason}
        if usage := self._collected.usage:
            ending |= {"prompt_eval_count": usage.prompt_tokens, "eval_count": usage.output_tokens}
        return ending | {"total_duration": time.monotonic_ns() - self._start} | self._marks

    def _line(self, said: dict[str, Any], state: dict[str, Any]) -> str:
        said = {"content": ""} | said
        if isinstance(self.asked, Chat):
            said = {"message": {"role": "assistant"} | said}
        else:
            said["response"] = said.pop("content")
        head = {"model": self.asked.model or self.asked.name, "created_at": timestamp(time.time())}
        return json.dumps(head | said | state) + "\n"


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat()


async def _events(completion: Response) -> AsyncIterator[bytes]:
    """The data of each server-sent event, but for the last word."""
    rest = b""
    async for chunk in _chunks(completion):
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
                yield data


async def _chunks(completion: Response) -> AsyncIterator[bytes]:
    if not isinstance(completion, StreamingResponse):
        yield bytes(completion.body)
    else:
        try:
            async for chunk in (chunks := completion.body_iterator):
                yield chunk.encode() if isinstance(chunk, str) else bytes(chunk)
        finally:
            if isinstance(chunks, AsyncGenerator):
                await chunks.aclose()
    yield b"\n"


def _error_in(body: bytes) -> str:
    """The message of an error in OpenAI's shape or in Ollama's."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        error = json.loads(body)["error"]
        return storable(str(error["message"] if isinstance(error, dict) else error))
    return f"upstream sent no chat completion: {shorten(body.decode(errors='replace'))}"
