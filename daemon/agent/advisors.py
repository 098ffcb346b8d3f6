"""Models that word tasks, write tips and judge steps: the local one, or a larger mentor."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.judge import complete, one_of
from habitd.daemon.config.network import MentorSpec
from habitd.daemon.config.report import MentorReport
from habitd.daemon.models.base import ChatMessage, ChatModel, ChatReply, StopReason, final
from habitd.daemon.models.openai import HttpError, OpenAIChat, TimedOut
from habitd.store.errors import HabitError

MOST_TOKENS = 64  # of the local model's reply
LONGEST = 300  # characters of a request or a tip
AT_ONCE = 4  # requests to the mentor
HANGS = 3  # time-outs in a row, after which the mentor is left alone for as long again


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


class Mentor:
    """An Advisor on a chat model. A failure is counted, and gives no advice."""

    def __init__(self, chat: ChatModel, timeout: float) -> None:
        self._chat, self._timeout, self._slots = chat, timeout, asyncio.Semaphore(AT_ONCE)
        self._asked = self._failed = self._hung = 0
        self._problem: str | None = None
        self._not_before = 0.0

    @classmethod
    @asynccontextmanager
    async def open(cls, spec: MentorSpec | None) -> AsyncIterator["Mentor | None"]:
        if not spec:
            yield None
            return
        async with aclosing(OpenAIChat(spec, "mentor", spec.timeout, "mentor.timeout")) as chat:
            yield cls(chat, spec.timeout)

    def report(self) -> MentorReport:
        return MentorReport(asked=self._asked, failed=self._failed, problem=self._problem)

    async def ask(self, brief: str, question: str, options: Sequence[str] = ()) -> str | None:
        self._asked += 1
        brief += f" Answer with just one of: {', '.join(options)}." if options else ""
        messages: list[ChatMessage] = [
            {"role": "system", "content": brief},
            {"role": "user", "content": question},
        ]
        async with self._slots:
            if time.monotonic() >= self._not_before:
                try:
                    reply: ChatReply = await final(self._chat.stream(messages, {}))
                    self._hung = 0
                    return read_reply(reply, options)
                except HabitError as error:
                    self._back_off(error)
        self._failed += 1
        return None

    def _back_off(self, error: HabitError) -> None:
        self._problem = str(error)
        if isinstance(error, HttpError):  # its body may quote a task, and the problem is logged
            self._problem = f"it answered HTTP {error.status}"
        elif isinstance(error, TimedOut):
            self._hung += 1
            if self._hung >= HANGS:
                self._not_before = time.monotonic() + HANGS * self._timeout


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
