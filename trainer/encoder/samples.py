"""An encoder's training samples: examples with their values varied, as tokens and targets."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer

from habitd.daemon.models.encoder import Tokens, windows
from habitd.daemon.outputs.frames import Frame, Inventory, Span, align

SWAP = 0.5  # the chance that a value is replaced by another of its field
SCRAMBLE = 0.1  # that its names and numbers are, by random ones, if the field's values never repeat
LONGEST = 400  # characters of a sample, around what it quotes


@dataclass(frozen=True)
class Sample:
    tokens: Tokens
    classes: list[int]  # the choice, and then the class of each slot with implied values
    tags: list[int]


class Sampler:
    def __init__(
        self,
        examples: Sequence[tuple[str, Frame]],
        inventory: Inventory,
        tokenizer: Tokenizer,
        rng: random.Random,
    ) -> None:
        self._inventory, self._tokenizer, self._rng = inventory, tokenizer, rng
        self._examples = [(text, frame, align(text, frame.fields)) for text, frame in examples]
        self._choices = {name: n for n, name in enumerate(inventory.choices)}
        self._begins = {name: 1 + 2 * n for n, name in enumerate(inventory.slots)}
        self._implied, self._quotes = [*inventory.implied], defaultdict[str, list[str]](list)
        for text, _, spans in self._examples:
            for name, span in spans.items():
                self._quotes[name].append(text[slice(*span)])
        self._variety = {name: len({*one}) / len(one) for name, one in self._quotes.items()}
        pieces = (tokenizer.decode([id]).strip() for id in range(25_000 if self._quotes else 0))
        self._names = [one.title() for one in pieces if len(one) > 2 and one.isalpha()] or ["X"]

    def epoch(self, size: int) -> list[list[Sample]]:
        """A sample of each example, in batches of about one length, so that little is padded."""
        samples = [self._sample(*example) for example in self._examples]
        samples.sort(key=lambda one: len(one.tags) * self._rng.uniform(0.85, 1.15))
        batches = [samples[start : start + size] for start in range(0, len(samples), size)]
        return self._rng.sample(batches, len(batches))

    def _sample(self, text: str, frame: Frame, spans: dict[str, Span]) -> Sample:
        classes = [self._choices[frame.choice]]
        for name in self._implied:
            values = self._inventory.slots[name].implied or ()
            if name in spans or name not in frame.fields:
                classes.append(0)
            else:
                classes.append(2 + values.index(v) if (v := frame.fields[name]) in values else 1)
        text, spans = self._varied(*self._cropped(text, spans))
        tokens = windows(self._tokenizer, text)[0]
        tags = [0] * len(tokens.ids)
        for name, (start, end) in spans.items():
            inside = [n for n, (a, b) in enumerate(tokens.spans) if a < end and start < b]
            for n in range(inside[0], inside[-1] + 1) if inside else ():
                tags[n] = self._begins[name] + (n > inside[0])
        return Sample(tokens, classes, tags)

    def _cropped(self, text: str, spans: dict[str, Span]) -> tuple[str, dict[str, Span]]:
        """A part of a long text: its start, one around a quote, or any."""
        if (last := len(text) - LONGEST) <= 0:
            return text, spans
        around = [first - self._rng.randrange(LONGEST // 2) for first, _ in spans.values()]
        start = min(max(self._rng.choice([0, self._rng.randrange(last), *around]), 0), last)
        moved = {
            name: (max(a - start, 0), min(b - start, LONGEST)) for name, (a, b) in spans.items()
        }
        return text[start : start + LONGEST], {n: (a, b) for n, (a, b) in moved.items() if a < b}

    def _varied(self, text: str, spans: dict[str, Span]) -> tuple[str, dict[str, Span]]:
        varied, moved, done = "", dict[str, Span](), 0
        for name, (start, end) in sorted(spans.items(), key=lambda item: item[1]):
            quote = text[start:end]
            if self._rng.random() < SWAP:
                quote = self._rng.choice(self._quotes[name])
            if self._rng.random() < SCRAMBLE * self._variety[name]:
                quote = re.sub(r"\d|[^\W\d]+", self._scrambled, quote)
            varied += text[done:start] + quote
            moved[name], done = (len(varied) - len(quote), len(varied)), end
        return varied + text[done:], moved

    def _scrambled(self, word: re.Match[str]) -> str:
        if word[0].isdigit():
            return word[0] if word[0] == "0" else str(self._rng.randint(1, 9))
        is_name = word[0][0].isupper() and self._rng.random() < 0.7
        return self._rng.choice(self._names) if is_name else word[0]
