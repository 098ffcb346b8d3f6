"""One agent's live memories. It holds only numbers, so that it loads in bulk."""

import random
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from habitd.daemon.agent.forms import Form
from habitd.daemon.agent.recall import Recall
from habitd.daemon.memory.lessons import Lessons
from habitd.daemon.memory.matrix import Matrix
from habitd.store.experience import Lesson, Memory, Task, held_out_share
from habitd.store.vectors import Block, Vector

PAGE = 100
GONE = -1.0  # the draw of a row that has no live memory


class Index:
    """An input keeps its row for good, whichever task its memory comes from."""

    def __init__(
        self, form: Form, lessons: Lessons, width: int, descriptions: dict[str, Vector]
    ) -> None:
        self._form, self._lessons, self._descriptions = form, lessons, descriptions
        self._matrix, self._rows = Matrix(width), dict[int, int]()  # by task
        self._seqs_M, self._answers_M = np.zeros((2, 0), np.int64)
        self._draws_M = np.zeros(0)
        self._known: dict[float, Collection[str]] = {}

    def __len__(self) -> int:
        return int(np.count_nonzero(self._draws_M != GONE))

    @property
    def held_out_share(self) -> float:
        return held_out_share(self._lessons.count())

    def held_out(self) -> list[Memory]:
        draws_M = self._draws_M
        return self._memories(np.flatnonzero((draws_M != GONE) & (draws_M < self.held_out_share)))

    def trainable(self, share: float, most: int, rng: random.Random) -> Iterator[list[Memory]]:
        """A sample of those that are not held out, a page at a time."""
        rows = np.flatnonzero(self._draws_M >= share)
        rows = rows[rng.sample(range(len(rows)), min(len(rows), most))]
        for start in range(0, len(rows), PAGE):
            yield self._memories(rows[start : start + PAGE])

    def vector(self, memory: Memory) -> Vector:
        return self._matrix[self._rows[memory.seq]]

    def extend(self, block: Block) -> None:
        self._rows.update(
            (seq, row) for row, seq in enumerate(block.seqs.tolist(), len(self._seqs_M))
        )
        self._matrix.extend(block.vectors)
        self._seqs_M = np.append(self._seqs_M, block.seqs)
        self._draws_M = np.append(self._draws_M, block.draws)
        self._answers_M = np.append(self._answers_M, block.answers)
        self._known.clear()

    def revise(self, alike: Sequence[Task], memory: Memory | None) -> bool:
        """Takes in what tasks with one input now teach. Returns whether that input has a row."""
        self._lessons.forget(alike)
        self._known.clear()
        rows = sorted({self._rows[task.seq] for task in alike if task.seq in self._rows})
        self._draws_M[rows] = GONE
        if rows and memory:
            row = self._rows[memory.seq] = rows[0]
            self._seqs_M[row], self._draws_M[row] = memory.seq, memory.draw
            self._answers_M[row] = memory.fingerprint
        return bool(rows)

    def recall(self, input: str, vector: Vector) -> Recall:
        return self._recall(vector, 0, self._lessons.about(input), self._choices(0))

    def blindfolded(self) -> Callable[[Memory], Recall]:
        """Recall for held-out tasks, as if none of them had ever been graded."""
        share = self.held_out_share
        return lambda task: self._recall(self.vector(task), share, Lesson(), self._choices(share))

    def recall_nothing(self, vector: Vector) -> Recall:
        """No examples. The labels stay known, since a label agent could not answer otherwise."""
        return self._recall(vector, 1, Lesson(), self._choices(0))

    def _recall(
        self, vector: Vector, hide_below: float, lesson: Lesson, known: Collection[str]
    ) -> Recall:
        while True:
            rows = self._matrix.nearest(vector, self._draws_M < hide_below)
            if len(neighbours := self._memories(rows)) == len(rows):
                break
        vectors_ND = self._matrix[rows]
        return Recall(
            neighbours=tuple(neighbours),
            similarity_N=np.vecdot(vectors_ND, vector),
            vectors_ND=vectors_ND,
            lesson=lesson,
            known=known,
            described={name: float(v @ vector) for name, v in self._descriptions.items()},
        )

    def _memories(self, rows: NDArray[np.intp]) -> list[Memory]:
        """Leaves out those that no longer stand, and hides them from then on."""
        found = self._lessons.memories(self._seqs_M[rows].tolist())
        self._draws_M[rows[[memory is None for memory in found]]] = GONE
        return [memory for memory in found if memory]

    def _choices(self, hide_below: float) -> Collection[str]:
        if not self._form.learns_choices:
            return ()
        if hide_below not in self._known:
            rows = np.flatnonzero(self._draws_M >= hide_below)
            one_each = rows[np.unique(self._answers_M[rows], return_index=True)[1]]
            self._known[hide_below] = {
                self._form.choice(m.answer) for m in self._memories(one_each)
            }
        return self._known[hide_below]
