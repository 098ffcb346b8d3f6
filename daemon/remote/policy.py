"""Requests as chat completions. The form checks each answer afterwards, as it does a local one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from habitd.daemon.agent.endpoint import Completion
from habitd.daemon.agent.policy import BATCH, Generation, Policy, Request
from habitd.daemon.brake import Brake
from habitd.daemon.network import Remote
from habitd.daemon.remote.pieces import Pieces
from habitd.daemon.remote.servers import SERVERS, Body
from habitd.daemon.remote.shortlist import Shortlist
from habitd.store.errors import HabitError, Unavailable

UNKNOWN = 0.5  # the probability of an answer, if the server does not say
PROBE_SECONDS = 10
SPARE_TOKENS = 16  # its tokens are not ours


class RemotePolicy:
    def __init__(self, spec: Remote, timeout: float) -> None:
        self.tokenizer = Pieces()
        self.problem: str | None = None
        self._server, self._timeout = SERVERS[spec.server](spec), timeout
        self._turns = asyncio.Semaphore(2 * BATCH)

    async def generate(self, request: Request) -> Generation:
        shortlist = Shortlist.of(request, self.tokenizer)
        if shortlist.closed and not shortlist.answers[1:]:
            said = Completion(shortlist.answers[0], cut_off=False, probability=1)
        else:
            said = await self._complete(request, shortlist)
        if shortlist.closed and said.text not in shortlist.answers:
            said = Completion(shortlist.nearest(said.text), cut_off=False, probability=None)
        tokens = self.tokenizer.text(said.text) + (() if said.cut_off else (request.stop,))
        probability = UNKNOWN if said.probability is None else said.probability
        return Generation(tokens=tokens, probability=probability, closest_call=len(tokens) - 1)

    async def prepare(self, request: Request) -> None:
        """A server that is down does not stop the daemon: tasks wait for it."""
        with suppress(Unavailable):
            async with self._watched():
                await self._probe()

    async def close(self) -> None:
        await self._server.http.aclose()

    async def _complete(self, request: Request, shortlist: Shortlist) -> Completion:
        server, sampled = self._server, request.seed is not None or bool(request.banned)
        body: Body = {
            "model": server.spec.model,
            "messages": self.tokenizer.messages(request.prompt),
            "max_tokens": request.max_tokens + SPARE_TOKENS,
            "temperature": float(sampled),
            "seed": len(request.banned) if request.seed is None else request.seed,
            "logprobs": True,
            "top_logprobs": 1,
        }
        if shortlist != Shortlist():
            server.restrict(body, shortlist)
        async with self._turns, self._watched():
            try:
                async with asyncio.timeout(self._timeout):
                    if server.spec.adapters:
                        await server.adapt(body, Path(request.adapter) if request.adapter else None)
                    asked = server.call(
                        server.spec.at("chat/completions"), body | server.spec.extra
                    )
                    return Completion.read(await asked)
            except TimeoutError:
                await self._probe()  # if the server is well, this request is to blame
                raise HabitError(
                    f"it gave no answer within model.timeout ({self._timeout:g} s)"
                ) from None

    async def _probe(self) -> None:
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                await self._server.models()
        except TimeoutError:
            raise Unavailable("it does not answer") from None

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[None]:
        try:
            yield
        except HabitError as error:
            told = f"the remote model failed: {error}"
            self.problem = told if isinstance(error, Unavailable) else None
            raise type(error)(told) from None
        self.problem = None


@dataclass(frozen=True)
class Yielding:
    """For the background: it asks nothing while a task is live."""

    policy: Policy
    brake: Brake

    async def generate(self, request: Request) -> Generation:
        await self.brake.released()
        return await self.policy.generate(request)
