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
    chat = actor.prompter.chat
    lead = '" " ' if chat.lead else ""
    request = Request(
        agent=f"{actor.prompter.name} {ability}",  # so that each keeps its prefix cached
        prompt=prompt(chat, ability, question),
        fixed=len(chat.opening(_BRIEFS[ability])),
        grammar=f"start: {lead}OPTION\nOPTION: {' | '.join(map(literal, options))}",
        stop=chat.stop,
        max_tokens=max(len(option.encode()) for option in options) + 1,
        adapter=actor.adapter,
    )
    generation = await actor.policy.generate(request)
    if (choice := chat.read(generation.tokens)) not in options:
        raise HabitError(f"asked to {ability}, the model gave none of the answers: {choice!r}")
    return Decision(
        question=question, options=tuple(options), choice=choice
    ), generation.probability
