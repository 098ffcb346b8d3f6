"""The client of an OpenAI-compatible server, for the remote policy, the mentor and upstream."""

import asyncio
import json
import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx
import structlog

from habitd.daemon.config.endpoint import Endpoint
from habitd.daemon.config.network import is_loopback
from habitd.daemon.models.base import ChatMessage, ChatReply, Delta, StopReason, Usage, final
from habitd.daemon.text import abridged
from habitd.store.errors import HabitError, Unavailable

log = structlog.get_logger()

MOST_BYTES = 1_000_000  # of a reply
MOST_STREAMED_BYTES = 32 * MOST_BYTES  # each token of a stream comes in an envelope of its own
MOST_FORWARDED = 8 * MOST_STREAMED_BYTES
LONGEST_PAUSE = 3600  # seconds of a Retry-After, after which the server is asked again
FEWEST_COMPLETION_TOKENS = 16  # OpenAI's reasoning models refuse fewer
_OUTAGES, _REFUSALS = (401, 404, 429, 503), (400, 403, 422)
_DISPENSABLE = (  # keys of a request, in the order in which they are given up
    "top_logprobs",
    "logprobs",
    "temperature",
    "seed",
    "parallel_tool_calls",
    "chat_template_kwargs",
    "max_tokens",
    "max_completion_tokens",
)
_ABOUT_SIZE = re.compile("context|too large|too long|exceed", re.IGNORECASE)


class TimedOut(HabitError):
    """The server gave no whole reply in time."""


class HttpError(HabitError):
    def __init__(self, response: httpx.Response, body: bytes) -> None:
        detail = " ".join(body.decode(errors="replace").split())
        super().__init__(f"it answered HTTP {response.status_code}: {abridged(detail, 300)}")
        self.status, self.detail, self.body = response.status_code, detail, body


class HttpOutage(HttpError, Unavailable):
    """A status that is no single request's fault."""


class OpenAIChat:
    """A ChatModel. `table` and `timeout_key` are its places in the config, for error messages."""

    def __init__(
        self,
        endpoint: Endpoint,
        table: str,
        timeout: float,
        timeout_key: str,
        *,
        patient: bool = True,
    ) -> None:
        """A `patient` client waits out a Retry-After that its time-out has room for."""
        self._patience = 0.75 * timeout if patient else 0
        self._endpoint, self._timeout, self._timeout_key = endpoint, timeout, timeout_key
        self._refused: set[str] = set()  # keys that a request passed without, and failed with
        self._not_before = 0.0
        try:
            proxied = not is_loopback(httpx.URL(endpoint.url).host)
        except httpx.InvalidURL:  # each request then says so
            proxied = False
        self._http = httpx.AsyncClient(
            headers=endpoint.authorization(table),
            timeout=None,
            trust_env=proxied,
            # Callers set the limits. In a shared pool, hanging requests would block other agents'.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def stream(
        self, messages: Sequence[ChatMessage], options: Mapping[str, object]
    ) -> AsyncIterator[Delta | ChatReply]:
        """Asks again without a key that the server refuses by name, and then leaves it out."""
        async for piece in self._negotiate(messages, options, guess=False):
            yield piece

    async def probe(self, options: Mapping[str, object]) -> None:
        """Sends a trivial request. If it is refused and no key is named, each is suspected."""
        await final(self._negotiate([{"role": "user", "content": "Hello"}], options, guess=True))

    async def _negotiate(
        self, messages: Sequence[ChatMessage], options: Mapping[str, object], *, guess: bool
    ) -> AsyncIterator[Delta | ChatReply]:
        refused, endpoint = set(self._refused), self._endpoint
        while True:
            ours = _without({"model": endpoint.model, "messages": messages, **options}, refused)
            body = _without(ours | endpoint.extra, endpoint.removed, rename=False)
            try:
                async for piece in self._complete(body):
                    yield piece
                break
            except HttpError as error:
                keys = [key for key in _DISPENSABLE if key in body and key not in endpoint.extra]
                said = json.dumps([messages, body.get("tools"), body.get("response_format")])
                keys = [key for key in keys if key not in said.lower()]  # an error may quote these
                if not (key := _to_blame(error, keys, guess=guess)):
                    raise
                refused.add(key)
        if new := refused - self._refused:
            log.info("left out of requests, as the server refused them", keys=sorted(new))
            self._refused |= new

    async def _complete(self, body: Mapping[str, object]) -> AsyncIterator[Delta | ChatReply]:
        url, reply = self._endpoint.at("chat/completions"), ReplyCollector()
        if not body.get("stream"):
            reply.add(await self.call(url, body), "message")
        else:
            rest = b""
            async with aclosing(self._receive(url, body, MOST_STREAMED_BYTES)) as chunks:
                async for chunk in chunks:
                    *lines, rest = (rest + chunk).split(b"\n")
                    for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
                        if data != b"[DONE]" and (text := reply.add(data, "delta")):
                            yield Delta(text)
            if not reply.finish_reason:
                raise HabitError("its stream broke off")
        yield reply.whole()

    def forward(self, body: Mapping[str, Any]) -> AsyncGenerator[bytes, None]:
        """Sends a caller's request with this model's name. The time-out is for each piece."""
        endpoint = self._endpoint
        ours = {**body, "model": endpoint.model} | endpoint.extra
        ours = {key: value for key, value in ours.items() if key not in endpoint.removed}
        return self._receive(endpoint.at("chat/completions"), ours, MOST_FORWARDED, whole=False)

    async def call(self, url: str, body: Mapping[str, object] | None = None) -> bytes:
        """POSTs the body, or GETs without one. Returns the reply's body."""
        return b"".join([chunk async for chunk in self._receive(url, body, MOST_BYTES)])

    async def _receive(
        self, url: str, body: Mapping[str, object] | None, most: int, *, whole: bool = True
    ) -> AsyncGenerator[bytes, None]:
        """Yields a reply's chunks. No timeout spans a yield, where it would cancel the reader."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._timeout
        try:
            request = self._http.build_request("POST" if body else "GET", url, json=body)
            async with asyncio.timeout_at(deadline):
                response = await self._send(request, latest=clock() + self._patience)
            async with aclosing(response):
                chunks, size, refusal = response.aiter_bytes(), 0, b""
                while True:
                    async with asyncio.timeout_at(deadline if whole else clock() + self._timeout):
                        if (chunk := await anext(chunks, None)) is None:
                            break
                    if (size := size + len(chunk)) > most:
                        raise HabitError(f"its reply is past the limit of {most} bytes")
                    if response.is_success:
                        yield chunk
                    else:
                        refusal += chunk
        except TimeoutError:
            limit = f"{self._timeout_key} ({self._timeout:g} s)"
            raise TimedOut(f"it gave no answer within {limit}") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"it cannot be reached: {type(error).__name__}") from None
        if not response.is_success:
            raise (HttpOutage if response.status_code in _OUTAGES else HttpError)(response, refusal)

    async def _send(self, request: httpx.Request, latest: float) -> httpx.Response:
        """Waits out each Retry-After, whichever request got it. One past `latest` is an outage."""
        clock = asyncio.get_running_loop().time
        while True:
            while clock() < self._not_before:
                if self._not_before > latest:
                    raise Unavailable(f"it asks for a pause of {self._not_before - clock():.0f} s")
                await asyncio.sleep(self._not_before - clock())
            response = await self._http.send(request, stream=True)
            if response.status_code not in (429, 503) or not (pause := _retry_after(response)):
                return response
            self._not_before = max(self._not_before, clock() + pause)
            if self._not_before > latest:
                return response
            await response.aclose()


def _retry_after(response: httpx.Response) -> float | None:
    """The pause in seconds. A date is taken by the server's clock, which may differ from ours."""
    asked = response.headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        seconds = float(asked)
    elif (until := _timestamp(asked)) is not None:
        seconds = until - (_timestamp(response.headers.get("date", "")) or time.time())
    else:
        return None
    return min(seconds, LONGEST_PAUSE) if seconds > 0 else 1


def _timestamp(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return mktime_tz(parts) if (parts := parsedate_tz(date)) else None
    return None


def _to_blame(error: HttpError, keys: Sequence[str], *, guess: bool) -> str | None:
    """The key that the refusal names first. One that is about a request's size blames none."""
    if error.status not in _REFUSALS or _ABOUT_SIZE.search(error.detail):
        return None
    named = (word for word in re.findall(r"\w+", error.detail.lower()) if word in keys)
    return next(named, keys[0] if keys and guess else None)


def _without(body: Mapping[str, Any], keys: set[str], *, rename: bool = True) -> dict[str, Any]:
    """With `rename`, the newer name of `max_tokens` takes its place."""
    body = dict(body)
    if rename and "max_tokens" in keys & body.keys():
        body["max_completion_tokens"] = max(body["max_tokens"], FEWEST_COMPLETION_TOKENS)
    if "logprobs" in keys or not body.get("logprobs"):
        keys = keys | {"top_logprobs"}
    return {key: value for key, value in body.items() if key not in keys}


@dataclass
class ReplyCollector:
    """Collects a chat completion, from its one body or from the chunks of a stream."""

    text: str = ""
    logprobs: list[float] = field(default_factory=list)
    finish_reason: Any = None
    calls: list[tuple[str, str]] = field(default_factory=list)
    usage: Usage | None = None
    reasoning: int = 0  # characters of it

    def add(self, body: bytes, key: str) -> str:
        """Returns the text that this body adds."""
        try:
            whole = json.loads(body)
            with suppress(LookupError, TypeError, ValueError):
                counts = (
                    int(whole["usage"][f"{side}_tokens"]) for side in ("prompt", "completion")
                )
                self.usage = Usage(*(min(max(count, 0), 10**9) for count in counts))
            if not (choices := whole["choices"]) and key == "delta":
                return ""  # the chunk that states the usage
            choice = choices[0]
            message = choice[key]
            if key == "message":
                self.calls = [_call(one["function"]) for one in message.get("tool_calls") or ()]
            for part in message.get("tool_calls") or () if key == "delta" else ():
                self._extend_call(part)
            content = message.get("content") if key == "delta" or self.calls else message["content"]
            self.reasoning += len(
                message.get("reasoning") or message.get("reasoning_content") or ""
            )
            text: str = (content or "").encode().decode()
            tokens = (choice.get("logprobs") or {}).get("content") or ()
            self.logprobs += [float(token["logprob"]) for token in tokens]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise HabitError("its reply is no chat completion") from None
        self.text += text
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        return text

    def _extend_call(self, part: Mapping[str, Any]) -> None:
        """A streamed call comes as its name, and then its arguments in pieces."""
        function = part.get("function") or {}
        # Some servers give each call the index 0, and some repeat a call's name in each piece.
        is_next = part.get("index", len(self.calls)) >= len(self.calls)
        if function.get("name") and (is_next or (part.get("id") and self.calls[-1][1])):
            self.calls.append((str(function["name"]), ""))
        given = function.get("arguments") or ""
        name, so_far = self.calls[-1]
        self.calls[-1] = name, so_far + (given if isinstance(given, str) else json.dumps(given))

    def whole(self) -> ChatReply:
        text = self.text.rpartition("</think>")[2].strip()
        cut_off = self.finish_reason == "length" or text.startswith("<think>")
        if text.startswith("```") and text.endswith("```") and text.count("```") == 2:
            text = re.sub(r"^\w*\n", "", text[3:-3]).strip()
        total = sum(self.logprobs) if self.logprobs else math.nan
        probability = None if math.isnan(total) else math.exp(min(total, 0))
        stop = StopReason.LENGTH if cut_off else StopReason.DONE
        return ChatReply(text, stop, probability, tuple(self.calls), self.usage)


def _call(function: Mapping[str, Any]) -> tuple[str, str]:
    """Servers give the arguments as JSON text, as an object, or not at all if there are none."""
    given = function.get("arguments") or {}
    return str(function["name"]), given if isinstance(given, str) else json.dumps(given)
