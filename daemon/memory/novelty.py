"""Whether an input is outside an agent's job: too far from each example and description.

Closeness is the cosine of the nearest of those, rescaled so that unrelated sentences have 0 and
equal ones 1. That makes the thresholds hold for embedders with any range of cosines.
"""

import math
import re
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from habitd.daemon.models.embedder import Embedder
from habitd.store.vectors import Vector
from habitd.store.wording import length

Vectors = NDArray[np.float32]

MOST_CONFIDENCE = 0.1  # of an answer to such an input
SURELY_CLOSE = 0.35  # however alike the examples are, an input this close is in scope
FALSE_ALARMS = 0.02  # the share of the examples that may lie under the threshold
SAMPLE = 256  # examples that the threshold is fitted on
PRIOR = 0.025  # the threshold without examples, for each e-fold of descriptions
PRIOR_WEIGHT = 5  # in examples
LONGEST_DESCRIBED = 40  # words: a longer input resembles no short description, even its own

UNRELATED = (
    "Thanks a lot, goodbye.",
    "Tell me a joke.",
    "What is the meaning of life?",
    "Who was the first emperor of Rome?",
    "What is 17 times 23?",
    "Will it rain tomorrow?",
    "Who won the match last night?",
    "Where can I get a good dinner nearby?",
    "Which film should we watch tonight?",
    "Turn off the lamp in the bedroom.",
    "I need a flight to Madrid next week.",
    "My car makes a strange noise when it starts.",
    "How can I lose weight and get fit?",
    "When should I plant tomatoes?",
    "My laptop does not connect to the network.",
    "I forgot my password.",
    "These shoes are too small for me.",
    "Should I buy shares or save for a pension?",
    "I would like to apply for the job.",
    "I feel sad and lonely.",
    "The study measured the effect in two groups of cells.",
    "Congratulations, you have won a free prize! Click here.",
    "Which video game is the best?",
    "Lorem ipsum dolor sit amet.",
)


class NoveltyDetector:
    """Judges inputs against an agent's instructions, its labels or tools, and its examples."""

    def __init__(self, embedder: Embedder, descriptions: Iterable[str]) -> None:
        self._embedder = embedder
        self._described_KD = self.embed(descriptions)
        cosines_UU = _cosines(unrelated_UD := self.embed(UNRELATED), unrelated_UD)
        self._unrelated = float(cosines_UU[~np.eye(len(UNRELATED), dtype=bool)].mean())
        self._fitted = self._described_KD[:0], self._threshold(self._described_KD[:0])

    def embed(self, descriptions: Iterable[str]) -> Vectors:
        """Blocks. A name such as "GetWeather" is read as its words."""
        spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text) for text in descriptions)
        vectors = [*map(self._embedder.embed, spaced)]
        return np.array(vectors, np.float32).reshape(-1, self._embedder.width)

    def is_novel(
        self, input: str, vector: Vector, similarity_N: Vectors, sample: Callable[[int], Vectors]
    ) -> bool:
        """`similarity_N` is to the nearest examples, and `sample` gives the vectors of so many."""
        nearest = np.append(similarity_N, np.vecdot(self._described_KD, vector)).max()
        if (closeness := self._closeness(nearest)) >= SURELY_CLOSE:
            return False
        if not np.array_equal(examples_SD := sample(SAMPLE), self._fitted[0]):
            self._fitted = examples_SD, self._threshold(examples_SD)
        return closeness < self._fitted[1] and (len(examples_SD) > 0 or self._describable(input))

    def fits_any(self, input: str, descriptions: Iterable[str]) -> bool:
        """Whether an input may be meant for one of these tools, which have no examples. Blocks."""
        described_KD = self.embed(descriptions)
        closeness = self._closeness(np.vecdot(described_KD, self._embedder.embed(input)).max())
        return closeness >= prior_threshold(len(described_KD)) or not self._describable(input)

    def _threshold(self, examples_SD: Vectors) -> float:
        """A low quantile of the examples' leave-one-out closeness, shrunk towards the prior."""
        prior, count = prior_threshold(len(self._described_KD)), len(examples_SD)
        if not count:
            return prior
        cosines_SR = _cosines(examples_SD, np.vstack([examples_SD, self._described_KD]))
        np.fill_diagonal(cosines_SR, -1)
        low = self._closeness(np.sort(cosines_SR.max(axis=1))[int(FALSE_ALARMS * count)])
        return (PRIOR_WEIGHT * prior + count * min(low, SURELY_CLOSE)) / (PRIOR_WEIGHT + count)

    def _closeness(self, cosine: float) -> float:
        return (float(cosine) - self._unrelated) / max(1 - self._unrelated, 1e-6)

    def _describable(self, input: str) -> bool:
        """Whether descriptions alone can judge it: it is short, and the embedder can read it."""
        return length(input) <= LONGEST_DESCRIBED and self._embedder.covers([input.lower()])


def prior_threshold(descriptions: int) -> float:
    """It grows with their number, as does the closeness that the nearest has by chance."""
    return PRIOR * math.log(descriptions)


def _cosines(rows_ND: Vectors, columns_MD: Vectors) -> Vectors:
    # Not `@`, whose BLAS threads would go on spinning on the policy's cores.
    return np.asarray(np.vecdot(rows_ND[:, None], columns_MD))
