"""From an encoder's scores to the likeliest frames, by beam search over BIO tags."""

import heapq
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from habitd.daemon.outputs.frames import Frame, Inventory, Span, in_word

BEAM, CHOICES = 12, 4
MARGIN = 7.0  # a tag or a value is not tried if its log-probability is this far below the best

Quotes = tuple[tuple[str, int, int], ...]
"""Each slot with its first and last token."""


@dataclass(frozen=True)
class Scores:
    """An encoder's log-probabilities for one input, as its inventory orders them."""

    text: str
    spans: Sequence[Span]  # of the tokens
    classes_C: NDArray[np.float32]
    tags_TK: NDArray[np.float32]


def best_frames(
    inventory: Inventory,
    scores: Scores,
    choices: Mapping[str, float],
    allowed: Mapping[str, Collection[str] | None],
) -> list[tuple[Frame | None, float]]:
    """Frames with their probabilities, the likeliest first.

    `choices` has log-probabilities, and `allowed` the fields that a choice takes, if not
    any. A frame of None stands for answers with a value that is neither quoted nor a known one.
    """
    found: list[tuple[Frame | None, float]] = []
    likely = heapq.nlargest(CHOICES, choices, key=choices.__getitem__)
    for choice in likely:
        takes = allowed.get(choice)
        names = [name for name in inventory.slots if takes is None or name in takes]
        for fields, logprob in _fields(inventory, scores, names):
            frame = None if fields is None else Frame(choice, fields)
            found.append((frame, math.exp(choices[choice] + logprob)))
    # The tags are evidence for the choice too, so the likely choices share their mass anew.
    scale = sum(math.exp(choices[one]) for one in likely) / (sum(p for _, p in found) or 1)
    return sorted(((frame, p * scale) for frame, p in found), key=lambda pair: -pair[1])


def _fields(
    inventory: Inventory, scores: Scores, names: Sequence[str]
) -> list[tuple[dict[str, JsonValue] | None, float]]:
    beam: list[tuple[dict[str, JsonValue] | None, float]] = []
    for quotes, logprob in _quotes(inventory, scores, names):
        values = {
            name: inventory.slots[name].value(scores.text[scores.spans[a][0] : scores.spans[b][1]])
            for name, a, b in quotes
        }
        beam.append((None if None in values.values() else values, logprob))
    for name, place in inventory.implied.items():
        if name in names:
            none, other, *known = scores.classes_C[place].tolist()
            values_V = [*zip(inventory.slots[name].implied or (), known, strict=True)]
            grown = [(fields, logprob + none) for fields, logprob in beam]
            for fields, logprob in beam:
                if fields is None or name not in fields:
                    grown.append((None, logprob + other))
                    grown += [
                        (None if fields is None else fields | {name: value}, logprob + more)
                        for value, more in values_V
                        if more > -MARGIN
                    ]
            beam = heapq.nlargest(BEAM, grown, key=lambda pair: pair[1])
    return beam


def _quotes(
    inventory: Inventory, scores: Scores, names: Sequence[str]
) -> list[tuple[Quotes, float]]:
    """The likeliest taggings in which each slot has at most one span."""
    begins = {name: 1 + 2 * n for n, name in enumerate(inventory.slots) if name in names}
    if not begins:
        return [((), float(scores.tags_TK[:, 0].sum()))]
    columns = [0, *(begin + inside for begin in begins.values() for inside in (0, 1))]
    floors = (scores.tags_TK[:, columns].max(axis=1) - MARGIN).tolist()

    def steps(quotes: Quotes, token: int, tags: Sequence[float]) -> Iterator[tuple[Quotes, float]]:
        open_ = quotes[-1][0] if quotes and quotes[-1][2] == token - 1 else None
        joined = in_word(scores.text, scores.spans[token][0])
        if open_:
            yield (*quotes[:-1], (open_, quotes[-1][1], token)), tags[begins[open_] + 1]
        if open_ and joined and not inventory.slots[open_].splits_words:
            return
        yield quotes, tags[0]
        for name, begin in begins.items():
            likely = max(tags[begin], tags[begin + 1]) > floors[token]
            fits = likely and (not joined or inventory.slots[name].splits_words)
            if fits and all(name != used for used, *_ in quotes):
                yield (*quotes, (name, token, token)), tags[begin]

    beam: list[tuple[Quotes, float]] = [((), 0.0)]
    for token, tags in enumerate(scores.tags_TK.tolist()):
        grown = (
            (longer, logprob + more)
            for quotes, logprob in beam
            for longer, more in steps(quotes, token, tags)
        )
        beam = heapq.nlargest(BEAM, grown, key=lambda pair: pair[1])
    return beam
