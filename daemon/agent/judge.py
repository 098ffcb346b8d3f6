"""The model's decisions about memory, each as a question with a few fixed answers.

A model this small cannot be left to phrase its own decisions, but it can choose among them.
"""

from collections.abc import Sequence

from habitd.daemon.agent.generate import Actor
from habitd.daemon.models.base import Completion, Prompt, Request, StopReason, final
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


def question(most: int = QUOTED, /, **fields: str) -> str:
    """A line for each field. Line breaks are removed, so that no text can forge a field."""
    lines = (f"{name}: {abridged(' '.join(text.split()), most)}" for name, text in fields.items())
    return "\n".join(lines)


def decision_prompt(ability: Ability, question: str) -> Prompt:
    return Prompt(_BRIEFS[ability], (), question)


async def decide(
    actor: Actor, ability: Ability, question: str, options: Sequence[str]
) -> tuple[Decision, float]:
    """Returns the model's choice among the options, and its probability."""
    most = max(len(option.encode()) for option in options) + 1
    reply = await complete(
        actor, ability, _BRIEFS[ability], question, one_of(options), most, options
    )
    if reply.stop is not StopReason.DONE or reply.text not in options:
        raise HabitError(f"asked to {ability}, the model gave none of the answers: {reply.text!r}")
    return Decision(question=question, options=tuple(options), choice=reply.text), reply.probability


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
) -> Completion:
    """Asks a question outside the agent's own prompt. The reply fits a Lark terminal `pattern`."""
    request = Request(
        agent=f"{actor.prompter.name} {purpose}",  # so that each keeps its prefix cached
        prompt=Prompt(brief, (), question),
        start="OPTION",
        rules=f"OPTION: {pattern}",
        options=tuple(options),
        max_tokens=max_tokens,
        adapter=actor.adapter,
    )
    return await final(actor.policy.generate(request))
