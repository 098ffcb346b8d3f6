"""Models that word tasks, write tips and judge steps: the local one, or a larger mentor."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import asdict, dataclass
from typing import Protocol

from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.judge import complete, one_of
from habitd.daemon.agent.storing import AsStored
from habitd.daemon.config.endpoint import Allowance
from habitd.daemon.config.network import MentorSpec
from habitd.daemon.config.report import MentorReport
from habitd.daemon.models.base import ChatMessage, ChatModel, ChatReply, StopReason, Usage, final
from habitd.daemon.models.openai import HttpError, OpenAIChat, TimedOut
from habitd.daemon.models.remote import TokenEstimator
from habitd.store.errors import HabitError, Unavailable

MOST_TOKENS = 64  # of the local model's reply
LONGEST = 300  # characters of a request or a tip
AT_ONCE = 4  # requests to the mentor
HANGS = 3  # time-outs in a row, after which the mentor is left alone for as long again
SPENT = "its half of upstream's daily budget is spent"


class Advisor(Protocol):
    async def ask(self, brief: str, question: str, options: Sequence[str] = ()) -> str | None:
        """Returns one of the options, if there are any. None if no answer could be read."""


@dataclass(frozen=True)
class LocalAdvisor:
    actor: Actor

    async def ask(self, brief: str, question: str, options: Sequence[str] = ()) -> str | None:
        pattern = one_of(options) if options else r"/\S[^\n]*/"
        reply = await complete(self.actor, "advise", brief, question, pattern, MOST_TOKENS)
        return reply.text if reply.stop is StopReason.DONE else None


class Budget(Protocol):
    def admit(self) -> None:
        """Counts a request before it is sent. Raises Unavailable if nothing is left."""

    def settle(self, start: float, usage: Usage | None) -> None:
        """`usage` is None if no reply came. `start` is by the monotonic clock."""


class FixedBudget:
    """The Budget of a process that cannot see the log."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._requests, self._cost = allowance, 0, 0.0

    def admit(self) -> None:
        limits = (self._requests, self._allowance.requests), (self._cost, self._allowance.money)
        if any(most is not None and spent >= most for spent, most in limits):
            raise Unavailable(SPENT)
        self._requests += 1

    def settle(self, start: float, usage: Usage | None) -> None:
        if usage is None:
            self._requests -= 1
        else:
            self._cost += usage.cost(self._allowance.input_price, self._allowance.output_price)


class Mentor:
    """An Advisor on a chat model. A failure is counted, and gives no advice."""

    def __init__(
        self, chat: ChatModel, timeout: float, budget: Budget | None = None, *, redact: bool = False
    ) -> None:
        self._chat, self._timeout, self._slots = chat, timeout, asyncio.Semaphore(AT_ONCE)
        self._budget, self._as_stored = budget, AsStored(redact)
        self._asked = self._answered = self._failed = self._hung = 0
        self._usage = Usage()
        self._problem: str | None = None
        self._not_before = 0.0

    @classmethod
    @asynccontextmanager
    async def open(
        cls, spec: MentorSpec | None, budget: Budget | None = None, *, redact: bool = False
    ) -> AsyncIterator["Mentor | None"]:
        """With a `budget` it is an upstream. With `redact` it is sent placeholders for secrets."""
        if not spec:
            yield None
            return
        table = "upstream" if budget else "mentor"
        async with aclosing(OpenAIChat(spec, table, spec.timeout, f"{table}.timeout")) as chat:
            yield cls(chat, spec.timeout, budget, redact=redact)

    def report(self) -> MentorReport:
        counts = {"asked": self._asked, "answered": self._answered, "failed": self._failed}
        return MentorReport(**counts, **asdict(self._usage), problem=self._problem)

    async def ask(self, brief: str, question: str, options: Sequence[str] = ()) -> str | None:
        self._asked += 1
        brief += f" Answer with just one of: {', '.join(options)}." if options else ""
        messages: list[ChatMessage] = [
            {"role": "system", "content": brief},
            {"role": "user", "content": self._as_stored(question)},
        ]
        async with self._slots:
            if time.monotonic() >= self._not_before:
                try:
                    reply = await self._send(messages)
                    self._hung = 0
                    return self._as_stored(read_reply(reply, options))
                except HabitError as error:
                    self._back_off(error)
        self._failed += 1
        return None

    async def _send(self, messages: Sequence[ChatMessage]) -> ChatReply:
        """A request that is given up on is paid for, as the server may still finish it."""
        if self._budget:
            self._budget.admit()
        start, sent = time.monotonic(), _tokens(*(one["content"] for one in messages))
        usage: Usage | None = Usage(sent)
        try:
            reply: ChatReply = await final(self._chat.stream(messages, {}))
            usage = reply.usage or Usage(sent, _tokens(reply.text))
            return reply
        except (HttpError, Unavailable):
            usage = None
            raise
        finally:
            if usage is not None:
                self._answered, self._usage = self._answered + 1, self._usage + usage
            if self._budget:
                self._budget.settle(start, usage)

    def _back_off(self, error: HabitError) -> None:
        self._problem = str(error)
        if isinstance(error, HttpError):  # its body may quote a task, and the problem is logged
            self._problem = f"it answered HTTP {error.status}"
        elif isinstance(error, TimedOut):
            self._hung += 1
            if self._hung >= HANGS:
                self._not_before = time.monotonic() + HANGS * self._timeout


def _tokens(*texts: str) -> int:
    return sum(map(TokenEstimator().count, texts))


def a_line(reply: str | None) -> str | None:
    """The reply, if it is one printable line of a usable length."""
    return reply if reply and len(reply) <= LONGEST and reply.isprintable() else None


def read_reply(reply: ChatReply, options: Sequence[str]) -> str:
    """Its text, which must be one of the options if there are any. Raises HabitError."""
    if reply.stop is StopReason.LENGTH:
        raise HabitError("its reply was cut off")
    if not (text := reply.text):
        raise HabitError("its reply was empty")
    if options and (text := text.strip("*\"'`. ").casefold()) not in options:
        raise HabitError(f"its reply was none of: {', '.join(options)}")
    return text
