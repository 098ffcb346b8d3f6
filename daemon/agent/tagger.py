"""An agent's encoder in use: from an input and its recall to likely answers."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from habitd.daemon.memory.recall import Recall, ridge_weights, tally
from habitd.daemon.models.base import BATCH
from habitd.daemon.models.encoder import OnnxEncoder, Tokens, windows
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.frames import Inventory, Span
from habitd.daemon.outputs.tagging import Scores, best_frames
from habitd.daemon.outputs.tool_calls import has_several
from habitd.store.experience import Memory
from habitd.store.outputs import Output
from habitd.store.registry import ServedEncoder

CLASSIFIED, TAGGED = 4, 64  # windows of a text that are read, without fields and with them
# Logits for a whole vote and for a cosine of 1, chosen on training rows of five public streams.
VOTE_WEIGHT, DESCRIPTION_WEIGHT = 3.0, 6.0
CLOSE = 0.65  # the cosine from which an example says more about an input than the encoder does
WATCHED = 3  # nearest examples, of which none may have several calls
TAG_TEMPERATURE = 1.75  # tags are learnt by heart, and so are overconfident


@dataclass(frozen=True)
class Prediction:
    answers: Mapping[Output, float]  # valid and not rejected, with probabilities; the best first
    choices: Mapping[str, float]  # the probability of each label or tool


class Tagger:
    """Every method blocks, and is safe in any thread."""

    def __init__(self, served: ServedEncoder) -> None:
        self.id, self._served, self._encoder = served.id, served, OnnxEncoder(served.path)
        self._inventory = Inventory.model_validate_json(self._encoder.inventory)
        self.fits_form = served.threshold < math.inf  # the agent's labels, tools or schema
        self._scores = lru_cache(maxsize=256)(self._read)
        self._tokens = lru_cache(maxsize=BATCH)(partial(windows, self._encoder.tokenizer))

    def predict(self, format: OutputFormat, recall: Recall) -> Prediction | None:
        """None if the text is too long to tag, or close to an example that is yet to be learnt.

        It gives one call, so it also passes where similar tasks had several.
        """
        if any(has_several(one.answer) for one in recall.neighbours[:WATCHED]):
            return None
        if self._inventory.slots and len(self._tokens(recall.input)) > TAGGED:
            return None
        close = recall.neighbours[:1] if recall.similarity_N[:1].sum() >= CLOSE else ()
        if any(self._contradicts(format, nearest) for nearest in close):
            return None
        return self._predict(format, recall)

    def left_out(self, text: str) -> list[Span]:
        """The parts of a text that it does not read."""
        read = [[s for s in part.spans if s[0] < s[1]] for part in self._windows(text)]
        gaps = ((one[-1][1], after[0][0]) for one, after in pairwise(read))
        return [(start, end) for start, end in gaps if text[start:end].strip()]

    def _contradicts(self, format: OutputFormat, memory: Memory) -> bool:
        if memory.since <= self._served.saw and memory.draw >= self._served.held_out_below:
            return False
        own = self._predict(format, Recall.of_nothing(memory.input, self._inventory.choices))
        return next(iter(own.answers), None) != memory.answer

    def _predict(self, format: OutputFormat, recall: Recall) -> Prediction:
        scores, declared = self._scores(recall.input), format.fields() or {}
        learnt = dict(zip(self._inventory.choices, scores.classes_C.tolist(), strict=False))
        names = [*(recall.known if format.learns_choices else declared or learnt)]
        choices = product_of_experts(names, learnt, _votes(format, recall), recall.described)
        answers: dict[Output, float] = {}
        for frame, probability in best_frames(self._inventory, scores, choices, declared):
            with suppress(Invalid):
                output = frame and format.check(format.from_frame(frame))
                if output and output not in recall.lesson.rejected:
                    answers.setdefault(output, probability)
        return Prediction(answers, {name: float(np.exp(one)) for name, one in choices.items()})

    def _windows(self, text: str) -> list[Tokens]:
        parts = self._tokens(text)
        most = min(TAGGED if self._inventory.slots else CLASSIFIED, len(parts))
        return [parts[round(place)] for place in np.linspace(0, len(parts) - 1, most)]

    def _read(self, text: str) -> Scores:
        parts, tags = self._windows(text), self._inventory.slots
        classes, by_token = zip(*map(self._encoder.run, parts), strict=True)
        spans = [span for part in parts for span in part.spans]
        kept = [n for n, (start, end) in enumerate(spans) if tags and start < end]
        classes_C = np.average(classes, axis=0, weights=[len(part.ids) for part in parts])
        tags_TK = np.concatenate(by_token)[kept] / TAG_TEMPERATURE
        tags_TK -= np.logaddexp.reduce(tags_TK, axis=1, keepdims=True)
        return Scores(text, [spans[n] for n in kept], classes_C, tags_TK)


def product_of_experts(
    names: list[str],
    learnt: Mapping[str, float],
    votes: Mapping[str, float],
    described: Mapping[str, float],
) -> dict[str, float]:
    """Each choice's log-probability, from the encoder's, the vote and the choice's description.

    The vote brings in what the encoder was not trained on. A choice that the encoder does not know
    counts as its median one.
    """
    unknown = float(np.median([*learnt.values()]))
    logits_C = np.array(
        [
            learnt.get(name, unknown)
            + VOTE_WEIGHT * votes.get(name, 0)
            + DESCRIPTION_WEIGHT * described.get(name, 0)
            for name in names
        ]
    )
    return dict(zip(names, (logits_C - np.logaddexp.reduce(logits_C)).tolist(), strict=True))


def _votes(format: OutputFormat, recall: Recall) -> dict[str, float]:
    if not recall.neighbours:
        return {}
    frames = (format.to_frame(memory.answer) for memory in recall.neighbours)
    choices = (frame.choice if frame else "" for frame in frames)
    return tally(choices, ridge_weights(recall.similarity_N, recall.vectors_ND))
