"""Shortens a text for a prompt: its start and its end stay, or those of each long field."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

from habitd.daemon.fields import fields_of

MARK = " [...] "
LONGEST_TOKEN = 32  # characters, on average: no more of a text than this allows is ever counted
SHORTEST_FIELD = 60  # characters; if each field cannot keep as many, the text is cut as one
LONGEST_WORD = 20  # a cut moves by up to so many characters, to fall between words

Gaps = tuple[tuple[int, int], ...]
"""Where each part that is left out starts and ends, in characters."""


@lru_cache(maxsize=256)
def gaps(text: str, count: Callable[[str], int], whole: int, most: int) -> Gaps:
    """None in a text of up to `whole` tokens. A longer one is cut to `most`, marks included."""

    def exceeds(text: str, tokens: int) -> bool:
        return len(text) > tokens * LONGEST_TOKEN or count(text) > tokens

    if not text or not exceeds(text, whole):
        return ()
    parts = re.split(r"(?<=\n)(?=\S)", text) if fields_of(text) else [text]
    if exceeds(without(text, _middles(parts, SHORTEST_FIELD)), most):
        parts = [text]
    sizes = range(1, min(len(text), most * LONGEST_TOKEN))
    kept = bisect_left(sizes, True, key=lambda n: exceeds(without(text, _middles(parts, n)), most))
    return _middles(parts, kept)


def without(text: str, gaps: Gaps) -> str:
    """The text with a mark in place of each gap."""
    kept = pairwise([(0, 0), *gaps, (len(text), len(text))])
    return MARK.join(text[start:end] for (_, start), (end, _) in kept)


def _middles(parts: Sequence[str], kept: int) -> Gaps:
    """The gaps that leave each part up to `kept` characters, two thirds of them from its start."""
    found = []
    for offset, part in zip(accumulate(map(len, parts), initial=0), parts, strict=False):
        if len(part) > kept + len(MARK):
            start, end = kept - kept // 3, len(part) - max(kept // 3, 1)
            before = part.rfind(" ", max(start - LONGEST_WORD, 1), start + 1)
            after = part.find(" ", end - 1, end + LONGEST_WORD)
            found.append((offset + (start if before < 0 else before), offset + max(end, after + 1)))
    return tuple(found)
