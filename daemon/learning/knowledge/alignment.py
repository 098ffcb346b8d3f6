"""Which words of a task go with which part of its answer, judging by the tasks around it."""

import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from habitd.daemon.learning.reflection.writing import LONGEST_ADVICE, PHRASES
from habitd.store.wording import has_phrase, words

BLANK = "..."  # what an outline has for a value
NEARLY = 0.1  # as telling as the best phrase, for the model to be offered it

Solved = tuple[str, str]
"""An input, and the outline of its answer."""


@dataclass(frozen=True)
class Slip:
    part: str  # that the wrong answer lacked
    instead: str  # what it had in that place, if anything
    phrases: Sequence[str]  # the most telling first


def find(
    task: Solved, wrong: str, values: Collection[str], others: Sequence[Solved]
) -> Slip | None:
    """The missing part that some words foretell best. With no such words, the longest one."""
    valued = {word for value in values for word in words(value)}
    said = words(task[0])[:64]
    phrases = dict.fromkeys([*said, *map(" ".join, pairwise(said))])
    having = {
        phrase: [has_phrase(input, phrase) for input, _ in others]
        for phrase in phrases
        if len(phrase) <= 40 and valued.isdisjoint(phrase.split())
    }
    found: list[tuple[float, int, Slip]] = []
    for part, instead in _missing(wrong, task[1]) if having else ():
        holding = [f" {part.casefold()} " in f" {outline.casefold()} " for _, outline in others]
        lifts = {phrase: _lift(has, holding) for phrase, has in having.items()}
        best = max(lifts.values())
        ranked = sorted(lifts, key=lambda phrase: (-lifts[phrase], sum(having[phrase])))
        telling = [phrase for phrase in ranked[:PHRASES] if lifts[phrase] >= best - NEARLY]
        found.append((round(best, 1), len(part), Slip(part, instead, telling)))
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
