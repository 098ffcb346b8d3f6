"""Which words of a task go with which part of its answer, judging by the tasks around it."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from habitd.daemon.learning.reflection.changes import BLANK, changes
from habitd.daemon.learning.reflection.writing import LONGEST_ADVICE, PHRASES, phrases_in
from habitd.store.outputs import Output
from habitd.store.wording import has_phrase, words

MOST_CHANGES = 64  # that are weighed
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
    parts = (
        (part, instead, [f" {part.casefold()} " in f" {one.casefold()} " for _, one in others])
        for part, instead in _missing(wrong, task[1])
    )
    return _best(task[0], parts, values, [input for input, _ in others])


def find_change(
    task: tuple[str, Output],
    wrong: Output | None,
    values: Collection[str],
    others: Sequence[tuple[str, Output]],
) -> Mistake | None:
    """As `find`, for calls and JSON, whose parts are whole values."""
    parts = (
        (change.text, change.instead, [change.is_in(answer) for _, answer in others])
        for change in changes(wrong, task[1])[:MOST_CHANGES]
        if len(change.text.split()) <= LONGEST_ADVICE
    )
    return _best(task[0], parts, values, [input for input, _ in others])


def _best(
    input: str,
    parts: Iterable[tuple[str, str, Sequence[bool]]],
    values: Collection[str],
    others: Sequence[str],
) -> Mistake | None:
    """Each part comes with what stood in its place, and with which other tasks' answers hold it."""
    valued = {word for value in values for word in words(value)}
    having = {
        phrase: [has_phrase(other, phrase) for other in others]
        for phrase in phrases_in(input)
        if valued.isdisjoint(phrase.split())
    }
    found: list[tuple[float, int, Mistake]] = []
    for part, instead, holding in parts if having else ():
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
