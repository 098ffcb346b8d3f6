"""What memory returns for one task, and how its neighbours vote."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from habitd.store.experience import Lesson, Memory
from habitd.store.notes import Held, Note
from habitd.store.outputs import Output
from habitd.store.rules import Effect
from habitd.store.wording import has_phrase

Choice = TypeVar("Choice", str, Output)

NEIGHBOURS = 32
RELEVANT = 0.3  # from this relevance on, a note has a bearing on a task


@dataclass(frozen=True)
class Offer:
    note: Note
    relevance: float
    pinned: bool = False
    adopted: bool = False


@dataclass(frozen=True)
class Recall:
    input: str
    neighbours: tuple[Memory, ...]  # best first
    similarity_N: NDArray[np.float32]
    relevance_N: NDArray[np.float32]  # similarity, and more for rare words in common
    vectors_ND: NDArray[np.float32]
    lesson: Lesson  # about this very input
    known: Collection[str]  # every choice that memory holds, if the format learns its choices
    described: Mapping[str, float] = field(default_factory=dict)
    """How near the input is to the description of each declared tool or label."""
    predicted: Mapping[str, float] = field(
        default_factory=dict
    )  # each one's chance, by the encoder
    offers: tuple[Offer, ...] = ()  # best first
    values: Mapping[str, float] = field(default_factory=dict)  # only those that were measured
    proven: Collection[str] = ()  # notes that have helped beyond luck
    established: Collection[str] = ()  # memories with enough graded picks to be left out at times
    failing: Collection[str] = ()  # those whose tasks have lately gone badly
    out_of_scope: bool = False  # the input is unlike anything that the agent is there for
    rules: tuple[Held, ...] = ()  # that hold for the input, the newest last

    @classmethod
    def of_nothing(cls, input: str, known: Collection[str] = ()) -> "Recall":
        none_N = np.zeros(0, np.float32)
        return cls(input, (), none_N, none_N, none_N[:, None], Lesson(), known)

    @property
    def ids(self) -> tuple[str, ...]:
        return (*(one.id for one in self.neighbours), *(one.note.id for one in self.offers))

    @property
    def effects(self) -> list[Effect]:
        return [one.rule.then for one in self.rules]

    @property
    def advised(self) -> bool:
        """Whether a pinned note or an owner's note applies, which only the model can read."""
        return any(one.pinned or one.note.noted.author == "owner" for one in self.offers)

    def named_in(self, text: str) -> list[str]:
        """The labels or tools that a text speaks of."""
        return [choice for choice in {*self.described, *self.known} if has_phrase(text, choice)]

    def ordered(self, places: Sequence[int]) -> "Recall":
        """A copy with just the neighbours at these places, in this order."""
        return replace(
            self,
            neighbours=tuple(self.neighbours[place] for place in places),
            similarity_N=self.similarity_N[list(places)],
            relevance_N=self.relevance_N[list(places)],
            vectors_ND=self.vectors_ND[list(places)],
        )

    def without(self, ids: Collection[str]) -> "Recall":
        kept = self.ordered([n for n, one in enumerate(self.neighbours) if one.id not in ids])
        return replace(kept, offers=tuple(one for one in self.offers if one.note.id not in ids))

    def without_found_rules(self) -> "Recall":
        """For upstream's answer, which only the owner's rules may overrule."""
        return replace(self, rules=tuple(one for one in self.rules if not one.note.is_found_rule))

    def without_derived_from(self, task: Memory) -> "Recall":
        """Drops the invented tasks that were made from this one."""
        made = (m for m in self.neighbours if m.invention and task.task in m.invention.sources)
        return self.without([memory.id for memory in made])


def nearest(similarity_M: NDArray[np.float32], most: int = NEIGHBOURS) -> NDArray[np.intp]:
    """Indices of the highest finite similarities, highest first."""
    top = np.arange(len(similarity_M))
    if len(top) > most:
        top = np.argpartition(-similarity_M, most)[:most]
    top = top[np.argsort(-similarity_M[top], kind="stable")]
    return np.asarray(top[np.isfinite(similarity_M[top])])


def similarity_weights(similarity_N: NDArray[np.float32]) -> NDArray[np.float32]:
    """The weights of the baseline's vote: a softmax over cosines."""
    weights_N = np.exp((similarity_N - similarity_N.max()) / 0.05)
    return np.asarray(weights_N / weights_N.sum())


def ridge_weights(
    similarity_N: NDArray[np.float32], vectors_ND: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Kernel ridge regression among the neighbours: (K + εI)⁻¹ k, with K = exp(2 (cos - 1)).

    Neighbours that resemble each other share their weight, so ten copies of a loose match do not
    outvote one close correction. Weights are small when nothing is near.
    """
    kernel_NN = np.exp(2 * (vectors_ND @ vectors_ND.T - 1)) + 0.1 * np.eye(len(vectors_ND))
    return np.linalg.solve(kernel_NN, np.exp(2 * (similarity_N - 1))).astype(np.float32)


def tally(choices: Iterable[Choice], weights: Iterable[float]) -> dict[Choice, float]:
    votes: dict[Choice, float] = defaultdict(float)
    for choice, weight in zip(choices, weights, strict=True):
        votes[choice] += float(weight)
    return dict(votes)


def most_similar_answer(recall: Recall) -> tuple[Memory, float] | None:
    """The baseline: the nearest memory of the answer with the most similarity, and its share."""
    if not recall.neighbours:
        return None
    answers = [memory.answer for memory in recall.neighbours]
    votes = tally(answers, similarity_weights(recall.similarity_N))
    best = max(votes, key=votes.__getitem__)
    return recall.neighbours[answers.index(best)], votes[best]
