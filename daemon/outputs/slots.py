"""Arguments that quote the input, and what similar tasks say about them.

A small model garbles rare words and stops early. Where the owner's answers quote their inputs,
both mistakes can be repaired without the model.
"""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

Arguments = dict[str, JsonValue]


@dataclass(frozen=True)
class Precedent:
    input: str
    arguments: Arguments


def requoted(input: str, arguments: Arguments, precedents: Sequence[Precedent]) -> Arguments:
    """Replaces a near miss by the input's own words, if precedents always quote that argument."""
    repaired = dict(arguments)
    for name, value in arguments.items():
        quoted = [quotes(p.arguments[name], p.input) for p in precedents if name in p.arguments]
        if isinstance(value, str) and not quotes(value, input) and quoted and all(quoted):
            spans = _spans(input, len(value.split()))
            repaired[name] = next(iter(difflib.get_close_matches(value, spans, 1, 0.7)), value)
    return repaired


def completed(input: str, arguments: Arguments, precedents: Sequence[Precedent]) -> Arguments:
    """Adds an unused phrase of the input as an argument, if most precedents that have it did."""
    votes = Counter(
        (name, str(value))
        for precedent in precedents
        for name, value in precedent.arguments.items()
        if quotes(value, precedent.input) and quotes(value, input)
    )
    repaired = dict(arguments)
    for name, phrase in sorted(votes, key=lambda pair: -len(pair[1])):
        chances = sum(quotes(phrase, precedent.input) for precedent in precedents)
        unused = not any(_words(phrase) & _words(str(value)) for value in repaired.values())
        if name not in repaired and unused and 2 * votes[name, phrase] > chances:
            repaired[name] = phrase
    return repaired


def quotes(value: JsonValue, input: str) -> bool:
    """Whether the value is whole words of the input, in any letter case."""
    if not isinstance(value, str) or not value or value != value.strip():
        return False
    return bool(re.search(rf"(?<!\w){re.escape(value)}(?!\w)", input, re.IGNORECASE))


def _spans(input: str, length: int) -> list[str]:
    words = list(re.finditer(r"\w+(?:\S+\w)?", input))
    ends = zip(words, words[max(length - 1, 0) :], strict=False)
    return [input[first.start() : last.end()] for first, last in ends]


def _words(text: str) -> set[str]:
    return set(text.casefold().split())
