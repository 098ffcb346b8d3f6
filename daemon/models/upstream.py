"""The owner's larger model: a policy for tasks, and a relay for chat requests as they came."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import Any

from habitd.daemon.config.endpoint import Upstream
from habitd.daemon.config.network import Remote
from habitd.daemon.models.base import Completion, Delta, Request, final
from habitd.daemon.models.openai import HttpError, OpenAIChat, TimedOut
from habitd.daemon.models.remote import RemotePolicy
from habitd.store.errors import HabitError, Unavailable
from habitd.store.wording import fold

REST_SECONDS = 5  # after an outage, so that each request does not wait for a time-out of its own
_CALLERS_FAULTS = (400, 413, 422)


class UpstreamModel:
    """Raises Unavailable if the server is down, slow, overloaded or refuses the key."""

    def __init__(self, spec: Upstream, table: str) -> None:
        """`table` is where the config names its key."""
        self.spec = spec
        self.problem: str | None = None
        self._chat = OpenAIChat(spec, table, spec.timeout, "upstream.timeout", patient=False)
        self._policy = RemotePolicy(
            Remote(url=spec.url, model=spec.model, extra=spec.extra), self._chat
        )
        self.last_heard = 0.0  # when a request last passed or failed
        self._not_before = 0.0

    async def aclose(self) -> None:
        await self._chat.aclose()

    async def generate(self, request: Request) -> AsyncIterator[Delta | Completion]:
        """No vote steers it, and a reply that names no option is not replaced by one."""
        with self._tracking_health():
            try:
                async with asyncio.timeout(self.spec.timeout):
                    free = replace(request, options=(), biases=())
                    reply: Completion = await final(self._policy.generate(free))
            except TimeoutError:
                raise TimedOut(f"it gave no answer within {self.spec.timeout:g} s") from None
        yield replace(reply, text=as_option(reply.text, request.options))

    async def forward(self, body: Mapping[str, Any]) -> AsyncGenerator[bytes, None]:
        """Yields the reply as it arrives. Raises HttpError if the request itself is at fault."""
        with self._tracking_health():
            async with aclosing(self._chat.forward(body)) as chunks:
                if (first := await anext(chunks, b"")).lstrip().startswith(b"<"):
                    raise Unavailable("it answered with a web page")
                yield first
                async for chunk in chunks:
                    yield chunk

    @contextmanager
    def _tracking_health(self) -> Iterator[None]:
        if self.problem and time.monotonic() < self._not_before:
            raise Unavailable(self.problem)
        try:
            yield
        except HabitError as error:
            if isinstance(error, HttpError) and error.status in _CALLERS_FAULTS:
                raise
            if not isinstance(error, Unavailable | TimedOut | HttpError):
                raise
            # A server's own words may quote the request, and the problem is shown to others.
            cause = str(error).removeprefix("the remote model failed: ").partition(": ")[0]
            self.problem = f"upstream {self.spec.model} failed: {cause}"
            self.last_heard = time.monotonic()
            self._not_before = self.last_heard + REST_SECONDS
            raise Unavailable(self.problem) from None
        self.problem, self.last_heard = None, time.monotonic()


def as_option(text: str, options: tuple[str, ...]) -> str:
    """The option that a reply is, but for letter case and punctuation around it; else the reply."""
    same = [one for one in options if fold(one) == fold(text.strip("*\"'`. \n"))]
    return same[0] if len(same) == 1 and text not in options else text
