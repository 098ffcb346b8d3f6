"""Between a call's arguments and BIO tags on the words of its input."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
WORD = re.compile(rf"\d+|[^\W\d_{_UNSPACED}]+|\S")

Piece = tuple[str | None, list[str]]
"""An argument's name, or None outside of any, and the words."""


def pieces(text: str, arguments: Mapping[str, Any]) -> list[Piece]:
    """The text's words, grouped by argument. A value that is not in the text is left out."""
    words = WORD.findall(text)
    free: list[str | None] = [word.lower() for word in words]
    found = {}
    for name, value in sorted(arguments.items(), key=lambda pair: -len(str(pair[1]))):
        wanted = WORD.findall(str(value).lower())
        for at in range(len(words)):
            if wanted and free[at : at + len(wanted)] == wanted:
                free[at : at + len(wanted)] = [None] * len(wanted)
                found[at] = (name, words[at : at + len(wanted)])
                break
    return [found.get(at, (None, [w])) for at, w in enumerate(words) if free[at] or at in found]


def best_spans(log_p_WK: np.ndarray, names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Each argument's first and last word on the Viterbi path; of two spans, the surer.

    Tag 0 is O. Tags 2n + 1 and 2n + 2 are B and I of `names[n]`.
    """
    tags_K = np.arange(log_p_WK.shape[1])
    inside_K, name_K = (tags_K > 0) & (tags_K % 2 == 0), (tags_K + 1) // 2
    step_KK = np.where(inside_K & (name_K[:, None] != name_K), -np.inf, 0)  # from, to
    score_K, back = np.where(tags_K == 0, 0, -np.inf), []
    for log_p_K in log_p_WK:
        back.append((total_KK := score_K[:, None] + step_KK).argmax(0))
        score_K = total_KK.max(0) + log_p_K
    spans, tag, last = [], score_K.argmax(), None
    for word in reversed(range(len(back))):
        last = word if last is None else last
        if tag % 2:
            spans.append((log_p_WK[word, tag], names[tag // 2], (word, last)))
        last, tag = last if inside_K[tag] else None, back[word][tag]
    return {name: span for _, name, span in sorted(spans)}


def cast(text: str, schema: Mapping[str, Any]) -> Any:
    """The text as a value of the schema's type, or None."""
    if schema.get("type") not in ("integer", "number"):
        return text
    with suppress(TypeError):
        number = float(re.search(r"-?\d+([.,]\d+)?", text)[0].replace(",", "."))
        return int(number) if number.is_integer() else number
    return None
