"""Selecting, writing and maintaining, each as a question with a few fixed answers.

A model this small cannot be left to phrase its own decisions, but it can choose among them.
"""

import asyncio
import re
import time
from collections.abc import Sequence
from typing import Protocol

import httpx
from pydantic import JsonValue

from habitd.daemon.agent.generate import Actor
from habitd.daemon.config.network import MentorSpec
from habitd.daemon.models.base import TokenRequest, Tokens
from habitd.daemon.models.openai import Completion, bounded
from habitd.daemon.models.template import ChatTemplate
from habitd.daemon.outputs.base import literal
from habitd.daemon.text import abridged
from habitd.store.errors import HabitError
from habitd.store.events import Ability, Decision

YES, NO, NOTHING = "yes", "no", "(nothing)"
QUOTED = 200  # characters of any one text in a question

_BRIEFS: dict[Ability, str] = {
    "select": "Say whether the memory helps with the task.",
    "write": f"Name the words of the task that the lesson is about, or say {NOTHING}.",
    "maintain": "Say whether to keep both notes, merge them, or retire the second.",
}

MOST_TOKENS = 64
LONGEST = 300  # characters of a request or a tip

LONGEST_PAUSE = 600  # seconds that a rate limit may ask for
AT_ONCE = 4
HANGS = 3  # time-outs in a row, after which it is left alone for as long again


def question(**fields: str) -> str:
    """A line for each field. No text can open a line of its own."""
    lines = (f"{name}: {abridged(' '.join(text.split()), QUOTED)}" for name, text in fields.items())
    return "\n".join(lines)


def decision_prompt(chat: ChatTemplate, ability: Ability, question: str) -> Tokens:
    return chat.prompt(_BRIEFS[ability], (), question)


async def decide(
    actor: Actor, ability: Ability, question: str, options: Sequence[str]
) -> tuple[Decision, float]:
    """With the probability of the choice."""
    most = max(len(option.encode()) for option in options) + 1
    choice, probability = await complete(
        actor, ability, _BRIEFS[ability], question, one_of(options), most, options
    )
    if choice is None or choice not in options:
        raise HabitError(f"asked to {ability}, the model gave none of the answers: {choice!r}")
    return Decision(question=question, options=tuple(options), choice=choice), probability


def one_of(options: Sequence[str]) -> str:
    return " | ".join(map(literal, options))


async def complete(
    actor: Actor,
    purpose: str,
    brief: str,
    question: str,
    pattern: str,
    max_tokens: int,
    options: Sequence[str] = (),
) -> tuple[str | None, float]:
    """A reply that fits a Lark terminal, or None if it was cut off; and its probability."""
    chat = actor.prompter.chat
    lead = '" " ' if chat.lead else ""
    request = TokenRequest(
        agent=f"{actor.prompter.name} {purpose}",  # so that each keeps its prefix cached
        prompt=chat.prompt(brief, (), question),
        fixed=len(chat.opening(brief)),
        grammar=f"start: {lead}OPTION\nOPTION: {pattern}",
        options=tuple(options),
        stop=chat.stop,
        max_tokens=max_tokens,
        adapter=actor.adapter,
    )
    generation = await actor.policy.generate(request)
    whole = generation.tokens[-1:] == (chat.stop,)
    return chat.read(generation.tokens) if whole else None, generation.probability


class Advisor(Protocol):
    async def ask(self, brief: str, question: str, options: Sequence[str] = ()) -> str | None:
        """One of the options, if there are any. None if no answer could be read."""


class LocalAdvisor:
    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    async def ask(self, brief: str, question: str, options: Sequence[str] = ()) -> str | None:
        pattern = one_of(options) if options else r"/\S[^\n]*/"
        return (await complete(self._actor, "advise", brief, question, pattern, MOST_TOKENS))[0]


def a_line(reply: str | None) -> str | None:
    return reply if reply and len(reply) <= LONGEST and reply.isprintable() else None


class Mentor:
    def __init__(self, spec: MentorSpec) -> None:
        self._spec, self._headers = spec, spec.authorization("mentor")
        self._asked = self._failed = self._hung = 0
        self._problem: str | None = None
        self._not_before, self._turns = 0.0, asyncio.Semaphore(AT_ONCE)

    def describe(self) -> dict[str, JsonValue]:
        return {"asked": self._asked, "failed": self._failed, "problem": self._problem}

    async def ask(self, brief: str, question: str, options: Sequence[str] = ()) -> str | None:
        self._asked += 1
        brief += f" Answer with just one of: {', '.join(options)}." if options else ""
        try:
            async with self._turns, asyncio.timeout(self._spec.timeout):
                body = await self._post(brief, question)
            self._hung = 0
            return _read(body, options)
        except TimeoutError:
            self._hung += 1
            if self._hung >= HANGS:  # or it would use up the whole budget
                self._not_before = time.monotonic() + HANGS * self._spec.timeout
            self._problem = f"it gave no answer within mentor.timeout ({self._spec.timeout:g} s)"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            self._problem = f"it cannot be reached: {type(error).__name__}"
        except HabitError as error:
            self._problem = str(error)
        self._failed += 1
        return None

    async def _post(self, brief: str, question: str) -> bytes:
        if time.monotonic() < self._not_before:
            raise HabitError(self._problem)
        messages = [{"role": "system", "content": brief}, {"role": "user", "content": question}]
        asked = {"model": self._spec.model, "messages": messages}
        async with (
            httpx.AsyncClient(headers=self._headers, timeout=None) as http,
            http.stream("POST", self._spec.at("chat/completions"), json=asked) as response,
        ):
            if response.status_code == 429:
                pause = re.fullmatch(r"\d{1,9}", response.headers.get("retry-after", ""))
                self._not_before = time.monotonic() + min(
                    int(pause[0] if pause else 0), LONGEST_PAUSE
                )
            if not response.is_success:
                raise HabitError(f"it answered HTTP {response.status_code}")
            return await bounded(response)


def _read(body: bytes, options: Sequence[str]) -> str:
    if (said := Completion.read(body)).cut_off:
        raise HabitError("its reply was cut off")
    if not (text := said.text):
        raise HabitError("its reply was empty")
    if options and (text := text.strip("*\"'`. ").casefold()) not in options:
        raise HabitError(f"its reply was none of: {', '.join(options)}")
    return text
