"""Answers as an encoder learns them: a class, and fields that the input quotes or implies."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import JsonValue

from habitd.daemon.text import as_text, to_json
from habitd.store.records import Record
from habitd.store.wording import is_unspaced

FEW_VALUES = 8  # if so few implied values mostly recur, even one that was seen once is a class
MOST_VALUES = 256  # implied values of one field
SHORTEST_PART = 4  # characters of a value that is quoted as part of a word
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

Span = tuple[int, int]
"""Of characters."""
Case = Literal["same", "lower", "upper", "title"]


@dataclass(frozen=True)
class Frame:
    choice: str  # the label or the tool; empty for a JSON record
    fields: Mapping[str, JsonValue]


class Slot(Record):
    """What the training examples show of one field."""

    numeric: bool
    case: Case  # into which a quote is put
    spellings: dict[str, JsonValue]  # values that `case` does not give, by their folded quote
    splits_words: bool  # a quote may begin or end inside a word
    implied: tuple[JsonValue, ...] | None  # None if every value was a quote

    @classmethod
    def of(cls, examples: Sequence[tuple[str, Span | None, JsonValue]]) -> Self:
        """From each input that has the field, the span that quotes it if any, and its value."""
        quotes = [(text[slice(*span)], value) for text, span, value in examples if span]
        cases: tuple[Case, ...] = ("same", "lower", "upper", "title")
        case = max(cases, key=lambda case: sum(_cased(q, case) == value for q, value in quotes))
        respelt = any(isinstance(value, str) and _cased(q, case) != value for q, value in quotes)
        counts = Counter(to_json(value) for _, span, value in examples if not span)
        closed = len(counts) <= FEW_VALUES and 2 * len(counts) <= counts.total()
        common = counts.most_common(MOST_VALUES)
        kept = {v for v, n in common if n > 1 or closed or v in ("true", "false", "null")}
        implied = {to_json(value): value for *_, value in examples if to_json(value) in kept}
        return cls(
            numeric=all(isinstance(value, int | float) for _, value in quotes),
            case=case,
            spellings={q.casefold(): value for q, value in quotes if respelt},
            splits_words=any(in_word(text, end) for text, s, _ in examples for end in s or ()),
            implied=tuple(implied.values()) if counts else None,
        )

    def value(self, quote: str) -> JsonValue:
        """None if the field is numeric and the quote is no number, or an ambiguous one."""
        if not self.numeric:
            return self.spellings.get(quote.casefold(), _cased(quote, self.case))
        if re.fullmatch(r"[-+]?\d{1,100}", quote):
            return int(quote)
        # 1,000 and 1.000 may each be one or a thousand.
        if re.fullmatch(r"[-+]?\d{0,15}[.,]\d{1,15}", quote) and not _GROUPED.fullmatch(quote):
            return float(quote.replace(",", "."))
        return None


class Inventory(Record):
    """An encoder's outputs, in order.

    For the whole input: the `choices`, and for each slot with implied values `none`, `other` and
    those values. For each token: outside, and for each slot its beginning and its inside.
    """

    choices: tuple[str, ...]
    slots: dict[str, Slot]

    @classmethod
    def of(cls, examples: Sequence[tuple[str, Frame]], declared: Iterable[str] = ()) -> Self:
        seen = defaultdict[str, list[tuple[str, Span | None, JsonValue]]](list)
        for text, frame in examples:
            spans = align(text, frame.fields)
            for name, value in frame.fields.items():
                seen[name].append((text, spans.get(name), value))
        return cls(
            choices=tuple(sorted({*declared, *(frame.choice for _, frame in examples)})),
            slots={name: Slot.of(one) for name, one in seen.items()},
        )

    @property
    def implied(self) -> dict[str, slice]:
        """The places of each slot's classes among the outputs for the whole input."""
        places, start = {}, len(self.choices)
        for name, slot in self.slots.items():
            if slot.implied is not None:
                places[name] = slice(start, start := start + 2 + len(slot.implied))
        return places

    @property
    def classes(self) -> int:
        return max([len(self.choices), *(place.stop for place in self.implied.values())])

    @property
    def tags(self) -> int:
        return 1 + 2 * len(self.slots)


def align(text: str, fields: Mapping[str, JsonValue]) -> dict[str, Span]:
    """The span that quotes each field, if one does. Longer values go first; none overlap."""
    spans: dict[str, Span] = {}
    for name in sorted(fields, key=lambda name: -len(as_text(fields[name]))):
        free = [
            (start, end)
            for start, end in _occurrences(fields[name], text)
            if all(end <= taken[0] or taken[1] <= start for taken in spans.values())
        ]
        whole = [span for span in free if not any(in_word(text, end) for end in span)]
        parts = [span for span in free if span[1] - span[0] >= SHORTEST_PART]
        if found := whole or parts:
            exact = (span for span in found if text[slice(*span)] == fields[name])
            spans[name] = next(exact, found[0])
    return spans


def in_word(text: str, place: int) -> bool:
    """Whether the place lies between two letters, or two digits, of a script with spaces."""
    pair = text[place - 1 : place + 1] if 0 < place < len(text) else ""
    return (pair.isalpha() or pair.isdigit()) and not is_unspaced(pair)


def _occurrences(value: JsonValue, text: str) -> list[Span]:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        return []
    if isinstance(value, float) and value.is_integer():
        return [found.span() for found in re.finditer(rf"{int(value)}([.,]0+)?", text)]
    pattern = re.escape(value) if isinstance(value, str) else str(value).replace(".", "[.,]")
    return [found.span() for found in re.finditer(pattern, text, re.IGNORECASE)]


def _cased(text: str, case: Case) -> str:
    return text if case == "same" else str(getattr(text, case)())
