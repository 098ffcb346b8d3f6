"""Which words of a task go with which part of its answer, judging by the tasks around it."""

import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from habitd.daemon.learning.reflection.writing import LONGEST_ADVICE, PHRASES, phrases_in
from habitd.store.wording import has_phrase, words

BLANK = "..."  # what an outline has for a value
NEARLY = 0.1  # how far below the best lift a phrase may be, and still be offered

Solved = tuple[str, str]
"""An input, and the outline of its answer."""


@dataclass(frozen=True)
class Mistake:
    part: str  # that the wrong answer lacked
    instead: str  # what it had in that place, if anything
    phrases: Sequence[str]  # that predict the part, the best first


def find(
    task: Solved, wrong: str, values: Collection[str], others: Sequence[Solved]
) -> Mistake | None:
    """The missing part that some words predict best. With no such words, the longest one."""
    valued = {word for value in values for word in words(value)}
    having = {
        phrase: [has_phrase(input, phrase) for input, _ in others]
        for phrase in phrases_in(task[0])
        if valued.isdisjoint(phrase.split())
    }
    found: list[tuple[float, int, Mistake]] = []
    for part, instead in _missing(wrong, task[1]) if having else ():
        holding = [f" {part.casefold()} " in f" {outline.casefold()} " for _, outline in others]
        lifts = {phrase: _lift(has, holding) for phrase, has in having.items()}
        best = max(lifts.values())
        ranked = sorted(lifts, key=lambda phrase: (-lifts[phrase], sum(having[phrase])))
        offered = [phrase for phrase in ranked[:PHRASES] if lifts[phrase] >= best - NEARLY]
        found.append((round(best, 1), len(part), Mistake(part, instead, offered)))
    return max(found, key=lambda one: one[:2])[2] if found else None


def _lift(having: Sequence[bool], holding: Sequence[bool]) -> float:
    """How much likelier the part is with the phrase than without. Few cases count for little."""
    with_it = [holds for has, holds in zip(having, holding, strict=True) if has]
    without = [holds for has, holds in zip(having, holding, strict=True) if not has]
    usual = fmean(without or with_it or [0])
    return (sum(with_it) + usual) / (len(with_it) + 1) - usual - 0.01 * with_it.count(False)


def _missing(wrong: str, right: str) -> Iterator[tuple[str, str]]:
    """Each run of words that only the right answer has, and each stretch of it, but no blank."""
    theirs, ours = wrong.split()[:256], right.split()[:256]
    one, other = ([word.casefold() for word in side] for side in (theirs, ours))
    for kind, a, b, start, end in difflib.SequenceMatcher(None, one, other, False).get_opcodes():
        for first in range(start, end) if kind != "equal" else ():
            for last in range(first, min(end, first + LONGEST_ADVICE)):
                if BLANK in ours[last]:
                    break
                yield " ".join(ours[first : last + 1]), " ".join(theirs[a:b])
