"""An episode's steps as turns of the chat, fitted to a budget."""

from collections.abc import Callable, Iterator, Sequence

from habitd.daemon.agent.chat import Turn
from habitd.daemon.agent.forms.json_value import spell
from habitd.daemon.agent.text import abridged
from habitd.daemon.agent.tools import CALL
from habitd.store.errors import TooLarge
from habitd.store.events import Step

CONDENSED = 80  # characters of a result

Dialogue = tuple[list[Turn], str]
"""Finished turns, and what the model is to answer next."""


def said(step: Step) -> str:
    call = step.call
    return (
        str(call.arguments["sql"]) if step.trial else f"{CALL}{call.tool} {spell(call.arguments)}"
    )


def dialogue(question: str, steps: Sequence[Step], lengths: Sequence[int]) -> Dialogue:
    """Each result is cut to its length."""
    heard = [question]
    for step, most in zip(steps, lengths, strict=True):
        result = abridged(step.result or "", most)
        if step.trial:  # a small model answers the last thing that it was told
            heard.append(f"That query failed ({result}). Write another for: {question}")
        else:
            heard.append(
                f"{'Error from' if step.failed else 'Result of'} {step.call.tool}: {result}"
            )
    return list(zip(heard, map(said, steps), strict=False)), heard[-1]


def condensed(question: str, steps: Sequence[Step]) -> Dialogue:
    return dialogue(question, steps, [CONDENSED] * len(steps))


def fitted(question: str, steps: Sequence[Step], fits: Callable[[Dialogue], bool]) -> Dialogue:
    """The fullest account that fits. Whatever is left out is said to be."""
    steps = [step for step in steps if step.result is not None and (step.failed or not step.trial)]
    if fitting := next(filter(fits, _accounts(question, steps)), None):
        return fitting
    raise TooLarge("the last tool call leaves no room for an answer: raise max_prompt_tokens")


def _accounts(question: str, steps: Sequence[Step]) -> Iterator[Dialogue]:
    """Older results are condensed first, then the newest is cut; the oldest steps go last."""
    for dropped in range(max(len(steps), 1)):
        kept = steps[dropped:]
        asked = f"{question}\n({dropped} earlier steps are left out.)" if dropped else question
        lengths = [len(step.result or "") for step in kept]
        yield dialogue(asked, kept, lengths)
        for place in range(len(kept)):
            while lengths[place] > CONDENSED:
                newest = place == len(kept) - 1
                lengths[place] = max(lengths[place] * 3 // 4 if newest else 0, CONDENSED)
                yield dialogue(asked, kept, lengths)
