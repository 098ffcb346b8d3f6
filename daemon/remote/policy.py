"""Requests as chat completions. The form checks each answer afterwards, as it does a local one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
PREPARE_SECONDS = 10
SPARE_TOKENS = 16  # its tokens are not ours


class RemotePolicy:
    def __init__(self, spec: Remote, timeout: float) -> None:
        self.tokenizer = Pieces()
        self.problem: str | None = None
        self._server, self._timeout = SERVERS[spec.server](spec), timeout
        self._turns, self._alone = asyncio.Semaphore(BATCH), asyncio.Lock()

    async def generate(self, request: Request) -> Generation:
        shortlist = Shortlist.of(request, self.tokenizer)
        if shortlist.closed and not shortlist.answers[1:]:
            said = Completion(shortlist.answers[0], cut_off=False, probability=1)
        else:
            said = await self._complete(request, shortlist)
        thinking = said.text.startswith("<think>")
        if shortlist.closed and said.text not in shortlist.answers and not thinking:
            whole = bool(said.text) and not said.cut_off
            if meant := shortlist.named_in(said.text) or (whole and shortlist.answers[0]):
                said = Completion(meant, cut_off=False, probability=None)
        tokens = self.tokenizer.text(said.text) + (() if said.cut_off else (request.stop,))
        probability = UNKNOWN if said.probability is None else said.probability
        return Generation(tokens=tokens, probability=probability, closest_call=len(tokens) - 1)

    async def prepare(self, request: Request) -> None:
        """A server that is down does not stop the daemon: tasks wait for it."""
        with suppress(Unavailable), self._watched():
            try:
                await asyncio.wait_for(self._probe(None), PREPARE_SECONDS)
            except TimeoutError:
                raise Unavailable("it is slow to answer") from None

    async def close(self) -> None:
        await self._server.http.aclose()

    async def _complete(self, request: Request, shortlist: Shortlist) -> Completion:
        """A request is to blame only if it fails twice, and a trivial one passes between."""
        body = self._body(
            self.tokenizer.messages(request.prompt), request.max_tokens + SPARE_TOKENS
        )
        if request.seed is not None or request.banned:
            body |= {"temperature": 1, "seed": request.seed or len(request.banned)}
        if shortlist != Shortlist():
            self._server.restrict(body, shortlist)
        async with self._turns:
            with self._watched():
                try:
                    return await self._ask(body, request.adapter)
                except Unavailable:
                    raise
                except HabitError:
                    async with self._alone:  # it may have timed out in the server's queue
                        await self._probe(request.adapter)
                        return await self._ask(body, request.adapter)

    def _body(self, messages: list[dict[str, str]], most: int) -> Body:
        asked = {"model": self._server.spec.model, "messages": messages, "max_tokens": most}
        return asked | {"temperature": 0, "logprobs": True, "top_logprobs": 1}

    async def _ask(self, body: Body, adapter: str | None) -> Completion:
        server = self._server
        try:
            async with asyncio.timeout(self._timeout):
                if server.spec.adapters:
                    await server.adapt(body, Path(adapter) if adapter else None)
                whole = server.always | body | server.spec.extra
                return Completion.read(await server.call(server.spec.at("chat/completions"), whole))
        except TimeoutError:
            raise HabitError(
                f"it gave no answer within model.timeout ({self._timeout:g} s)"
            ) from None

    async def _probe(self, adapter: str | None) -> None:
        try:
            await self._ask(self._body([{"role": "user", "content": "Hello"}], 1), adapter)
        except HabitError as error:
            raise Unavailable(str(error)) from None

    @contextmanager
    def _watched(self) -> Iterator[None]:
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
