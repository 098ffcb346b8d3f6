"""The client of an OpenAI-compatible server, for the remote policy and the mentor."""

import asyncio
import json
import math
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import httpx

from habitd.daemon.config.network import Endpoint, is_loopback
from habitd.daemon.models.base import ChatMessage, ChatReply, Delta, StopReason
from habitd.daemon.text import abridged
from habitd.store.errors import HabitError, Unavailable

MOST_BYTES = 1_000_000  # of a reply
MOST_STREAMED_BYTES = 32 * MOST_BYTES  # each token of a stream comes in an envelope of its own
_OUTAGES = (401, 404, 429, 503)


class TimedOut(HabitError):
    """The server gave no whole reply in time."""


class HttpError(HabitError):
    def __init__(self, response: httpx.Response, body: bytes) -> None:
        detail = abridged(" ".join(body.decode(errors="replace").split()), 300)
        super().__init__(f"it answered HTTP {response.status_code}: {detail}")
        pause = re.fullmatch(r"\d{1,9}", response.headers.get("retry-after", ""))
        self.status, self.retry_after = response.status_code, int(pause[0] if pause else 0)


class HttpOutage(HttpError, Unavailable):
    """A status that is no single request's fault."""


class OpenAIChat:
    """A ChatModel. `table` and `timeout_key` are its places in the config, for error messages."""

    def __init__(self, endpoint: Endpoint, table: str, timeout: float, timeout_key: str) -> None:
        self._endpoint, self._timeout, self._timeout_key = endpoint, timeout, timeout_key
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
        url, reply = self._endpoint.at("chat/completions"), _Reply()
        body = {"model": self._endpoint.model, "messages": messages, **options}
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

    async def call(self, url: str, body: Mapping[str, object] | None = None) -> bytes:
        """POSTs the body, or GETs without one. Returns the reply's body."""
        return b"".join([chunk async for chunk in self._receive(url, body, MOST_BYTES)])

    async def _receive(
        self, url: str, body: Mapping[str, object] | None, most: int
    ) -> AsyncGenerator[bytes, None]:
        """Yields a reply's chunks. No timeout spans a yield, where it would cancel the reader."""
        deadline = asyncio.get_running_loop().time() + self._timeout
        try:
            request = self._http.build_request("POST" if body else "GET", url, json=body)
            async with asyncio.timeout_at(deadline):
                response = await self._http.send(request, stream=True)
            async with aclosing(response):
                chunks, size, refusal = response.aiter_bytes(), 0, b""
                while True:
                    async with asyncio.timeout_at(deadline):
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


@dataclass
class _Reply:
    """Collects a chat completion, from its one body or from the chunks of a stream."""

    text: str = ""
    logprobs: list[float] = field(default_factory=list)
    finish_reason: Any = None

    def add(self, body: bytes, key: str) -> str:
        """Returns the text that this body adds."""
        try:
            if not (choices := json.loads(body)["choices"]) and key == "delta":
                return ""  # the chunk that states the usage
            choice = choices[0]
            content = choice[key].get("content") if key == "delta" else choice[key]["content"]
            text: str = (content or "").encode().decode()
            tokens = (choice.get("logprobs") or {}).get("content") or ()
            self.logprobs += [float(token["logprob"]) for token in tokens]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise HabitError("its reply is no chat completion") from None
        self.text += text
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        return text

    def whole(self) -> ChatReply:
        text = self.text.rpartition("</think>")[2].strip()
        cut_off = self.finish_reason == "length" or text.startswith("<think>")
        if text.startswith("```") and text.endswith("```") and text.count("```") == 2:
            text = re.sub(r"^\w*\n", "", text[3:-3]).strip()
        total = sum(self.logprobs) if self.logprobs else math.nan
        probability = None if math.isnan(total) else math.exp(min(total, 0))
        return ChatReply(text, StopReason.LENGTH if cut_off else StopReason.DONE, probability)
