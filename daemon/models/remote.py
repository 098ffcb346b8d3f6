"""The policy on a remote chat model. It has no grammar: the output format checks each answer."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from habitd.daemon.config.network import Remote
from habitd.daemon.models.base import (
    BATCH,
    ChatMessage,
    ChatReply,
    Completion,
    Delta,
    Prompt,
    Request,
    StopReason,
    Turn,
    Usage,
    final,
)
from habitd.daemon.models.openai import OpenAIChat
from habitd.daemon.models.servers import SERVERS, Options, Shortlist
from habitd.store.errors import HabitError, Unavailable

UNKNOWN = 0.5  # the probability of an answer, if the server does not say
PREPARE_SECONDS = 10
SPARE_TOKENS = 16  # the server's tokens are not the estimated ones
_TOKEN = re.compile(r" ?[A-Za-z]{1,6}| ?[0-9]{1,2}|\s{1,8}|.", re.DOTALL)
# The server would take these for control tokens, even inside a message.
_CONTROL = re.compile(
    r"<(?=[|\uff5c]|/?s>|(start|end)_of_turn>|(bos|eos)>)|\[(?=/?(INST|SYSTEM_PROMPT)\])"
)


@dataclass
class TokenEstimator:
    """Counts tokens for a model whose tokenizer is out of reach. A message's markup takes two."""

    long_menus: bool = False

    def count(self, text: str) -> int:
        return len(_TOKEN.findall(text))

    def count_turn(self, turn: Turn) -> int:
        return sum(self.count(text) + 2 for text in turn)

    def count_prompt(self, prompt: Prompt) -> int:
        return sum(map(self.count_turn, (*prompt.turns, (prompt.system, prompt.question)))) + 1


class RemotePolicy:
    def __init__(self, spec: Remote, chat: OpenAIChat) -> None:
        self.problem: str | None = None
        self._spec, self._chat, self._server = spec, chat, SERVERS[spec.server](spec, chat)
        # By agent, so that one whose requests hang takes no other's turn.
        self._slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(BATCH))
        self._retrying = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def generate(self, request: Request) -> AsyncIterator[Delta | Completion]:
        shortlist = Shortlist.of(request)
        if shortlist.closed and not shortlist.answers[1:]:
            yield _completion(request, ChatReply(shortlist.answers[0], StopReason.DONE, 1))
            return
        async with self._slots[request.agent]:
            with self._tracking_health():
                async for piece in self._ask_twice(request, shortlist):
                    if isinstance(piece, ChatReply):
                        yield _completion(request, shortlist.enforced(piece))
                    else:
                        yield piece

    async def prepare(self, request: Request) -> None:
        """Probes the server. If it is down, that is a `problem` and no error: tasks wait for it."""
        with suppress(Unavailable), self._tracking_health():
            try:
                await asyncio.wait_for(self._probe(None), PREPARE_SECONDS)
            except TimeoutError:
                raise Unavailable("it is slow to answer") from None

    async def _ask_twice(
        self, request: Request, shortlist: Shortlist
    ) -> AsyncIterator[Delta | ChatReply]:
        """A request is to blame only if it fails twice, and a trivial one passes between."""
        messages, options = _messages(request.prompt), _options(request.max_tokens + SPARE_TOKENS)
        if request.failed:
            options |= {"temperature": 1, "seed": len(request.failed)}
        if shortlist != Shortlist():
            self._server.restrict(messages, options, shortlist)
        streaming = {"stream": True} if request.stream and not shortlist.closed else {}
        try:
            async for piece in self._ask(messages, options | streaming, request.adapter):
                yield piece
        except Unavailable:
            raise
        except HabitError:
            async with self._retrying[request.agent]:  # it may have timed out in the server's queue
                await self._probe(request.adapter)
                reply: ChatReply = await final(self._ask(messages, options, request.adapter))
            yield reply

    async def _ask(
        self, messages: list[ChatMessage], options: Options, adapter: str | None
    ) -> AsyncIterator[Delta | ChatReply]:
        if self._spec.adapters:
            options = options | await self._server.adapt(Path(adapter) if adapter else None)
        async for piece in self._chat.stream(
            messages, self._server.always | options | self._spec.extra
        ):
            yield piece

    async def _probe(self, adapter: str | None) -> None:
        try:
            await final(self._ask([{"role": "user", "content": "Hello"}], _options(1), adapter))
        except HabitError as error:
            raise Unavailable(str(error)) from None

    @contextmanager
    def _tracking_health(self) -> Iterator[None]:
        try:
            yield
        except HabitError as error:
            told, outage = f"the remote model failed: {error}", isinstance(error, Unavailable)
            self.problem = told if outage else None
            raise (Unavailable if outage else HabitError)(told) from None
        self.problem = None


def _messages(prompt: Prompt) -> list[ChatMessage]:
    turns = (
        pair for turn in prompt.turns for pair in zip(("user", "assistant"), turn, strict=True)
    )
    return [
        {"role": role, "content": _CONTROL.sub("\\g<0>\u200b", text)}
        for role, text in (("system", prompt.system), *turns, ("user", prompt.question))
    ]


def _options(max_tokens: int) -> Options:
    return {"max_tokens": max_tokens, "temperature": 0, "logprobs": True, "top_logprobs": 1}


def _completion(request: Request, reply: ChatReply) -> Completion:
    tokens, done = _TOKEN.findall(reply.text), reply.stop is StopReason.DONE
    return Completion(
        text=reply.text if done else "".join(tokens[: request.max_tokens]),
        stop=reply.stop,
        probability=UNKNOWN if reply.probability is None else reply.probability,
        usage=Usage(TokenEstimator().count_prompt(request.prompt), len(tokens) + done),
    )
