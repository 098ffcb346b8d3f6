"""Selecting, writing and maintaining, each as a question with a few fixed answers.

A model this small cannot be left to phrase its own decisions, but it can choose among them.
"""

from collections.abc import Sequence

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.chat import Chat
from habitd.daemon.agent.forms.form import literal
from habitd.daemon.agent.policy import Request, Tokens
from habitd.daemon.agent.text import abridged
from habitd.store.errors import HabitError
from habitd.store.events import Ability, Decision

YES, NO, NOTHING = "yes", "no", "(nothing)"
QUOTED = 200  # characters of any one text in a question

_BRIEFS: dict[Ability, str] = {
    "select": "Say whether the memory helps with the task.",
    "write": f"Name the words of the task that the lesson is about, or say {NOTHING}.",
    "maintain": "Say whether to keep both notes, merge them, or retire the second.",
}


def question(**fields: str) -> str:
    """A line for each field. No text can open a line of its own."""
    lines = (f"{name}: {abridged(' '.join(text.split()), QUOTED)}" for name, text in fields.items())
    return "\n".join(lines)


def prompt(chat: Chat, ability: Ability, question: str) -> Tokens:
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
    request = Request(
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
