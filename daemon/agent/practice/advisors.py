"""Who words tasks and judges steps: the local model, or a mentor in its place."""

from collections.abc import Sequence
from typing import Protocol

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.questions import complete, one_of

MOST_TOKENS = 64
LONGEST = 300  # characters of a request or a tip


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
