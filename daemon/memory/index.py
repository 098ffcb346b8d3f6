"""The search index of one agent's trajectories. It holds only numbers, so it loads in bulk."""

import asyncio
import random
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from habitd.daemon.memory.recall import NEIGHBOURS, Recall, nearest
from habitd.daemon.memory.search import Keywords, Matrix
from habitd.daemon.memory.trajectories import Trajectories
from habitd.daemon.outputs.base import OutputFormat
from habitd.store.experience import NO_HOLDOUT, HoldoutFilter, Lesson, Memory, Task, held_out_share
from habitd.store.outputs import Output
from habitd.store.vectors import Block, Vector

PAGE = 100
SURVEYED = 1000  # distinct answers
GONE = -1.0  # the draw of a row that has no live memory


class Index:
    """An input keeps its row for good, whichever task its memory comes from."""

    def __init__(
        self,
        format: OutputFormat,
        trajectories: Trajectories,
        width: int,
        descriptions: dict[str, Vector],
    ) -> None:
        self._format, self._trajectories, self._descriptions = format, trajectories, descriptions
        self._matrix, self._rows = Matrix(width), dict[int, int]()  # by task
        self._seqs_M, self._answers_M = np.zeros((2, 0), np.int64)
        self._draws_M, self._unfit_M = np.zeros(0), np.zeros(0, bool)
        self._keywords = Keywords()
        self._known: dict[float, Collection[str]] = {}
        self._misfits: dict[int, Output] = {}  # by fingerprint

    def __len__(self) -> int:
        return int(np.count_nonzero(~self._hidden(NO_HOLDOUT)))

    @property
    def held_out_share(self) -> float:
        return held_out_share(self._trajectories.count())

    def held_out(self, *, upstream: bool = False) -> list[Memory]:
        """The tasks that validate adapters: never an invented one, and upstream's only if asked."""
        rows = np.flatnonzero((self._draws_M != GONE) & (self._draws_M < self.held_out_share))
        real = (memory for memory in self._memories(rows) if not memory.invention)
        return [memory for memory in real if upstream or not memory.upstream]

    def trainable(self, share: float, most: int, rng: random.Random) -> Iterator[list[Memory]]:
        """A sample of the memories that are not held out, a page at a time."""
        rows = np.flatnonzero(self._draws_M >= share)
        rows = rows[rng.sample(range(len(rows)), min(len(rows), most))]
        for start in range(0, len(rows), PAGE):
            yield self._memories(rows[start : start + PAGE])

    def has_twin(self, seq: int, draw: float) -> bool:
        """Whether another task's memory has this input, but for case and punctuation."""
        return bool(np.any((self._draws_M == draw) & (self._seqs_M != seq)))

    def vector(self, memory: Memory) -> Vector:
        return self._matrix[self._rows[memory.seq]]

    def extend(self, block: Block) -> None:
        start = len(self._seqs_M)
        self._rows.update((seq, row) for row, seq in enumerate(block.seqs.tolist(), start))
        self._keywords.extend(block.terms, block.holders + start)
        self._matrix.extend(block.vectors)
        self._unfit_M = np.append(self._unfit_M, np.zeros(len(block.seqs), bool))
        self._seqs_M = np.append(self._seqs_M, block.seqs)
        self._draws_M = np.append(self._draws_M, block.draws)
        self._answers_M = np.append(self._answers_M, block.answers)
        self._known.clear()

    def revise(self, alike: Sequence[Task], memory: Memory | None) -> bool:
        """Sets the memory of the input that these tasks share. Returns whether that has a row."""
        self._trajectories.forget(alike)
        self._known.clear()
        rows = sorted({self._rows[task.seq] for task in alike if task.seq in self._rows})
        self._draws_M[rows], self._unfit_M[rows] = GONE, False
        if rows and memory:
            row = self._rows[memory.seq] = rows[0]
            self._seqs_M[row], self._draws_M[row] = memory.seq, memory.draw
            self._answers_M[row] = memory.fingerprint
        return bool(rows)

    def reconsider(self, edited: Iterable[int]) -> None:
        """Checks again which memories are fit for use, after an edit or a change of schema."""
        self._unfit_M[:] = False
        self._known.clear()
        self._memories(np.array([self._rows[seq] for seq in edited if seq in self._rows], np.intp))

    async def survey(self) -> None:
        """Finds the answers that the format does not admit. Reads one task for each answer.

        Of very many answers it reads an even sample, and the rest only if that has such a one.
        """
        rows = np.flatnonzero(self._draws_M != GONE)
        seqs = self._seqs_M[rows[np.unique(self._answers_M[rows], return_index=True)[1]]].tolist()
        self._misfits = {}
        for start in range(0, len(seqs), PAGE):  # in the order of their hashes
            if start >= SURVEYED and not self._misfits:
                break
            found = self._trajectories.misfits(seqs[start : start + PAGE])
            self._misfits |= {memory.fingerprint: memory.answer for memory in found}
            await asyncio.sleep(0)

    def unused(self, retired: Collection[int]) -> dict[int, Output]:
        """By task, the memories with such an answer, which then no longer count as live."""
        if not self._misfits:
            return {}
        rows_M = (self._draws_M != GONE) & np.isin(self._answers_M, [*self._misfits])
        self._unfit_M |= rows_M
        pairs = zip(self._seqs_M[rows_M].tolist(), self._answers_M[rows_M].tolist(), strict=True)
        return {seq: self._misfits[answer] for seq, answer in pairs if seq not in retired}

    def recall(
        self,
        input: str,
        vector: Vector,
        holdout: HoldoutFilter = NO_HOLDOUT,
        most: int = NEIGHBOURS,
    ) -> Recall:
        lesson = self._trajectories.about(input) if holdout == NO_HOLDOUT else Lesson()
        return self._recall(input, vector, holdout, lesson, self.choices(holdout.below), most)

    def recall_nothing(self, input: str, vector: Vector) -> Recall:
        """A recall with no examples. Labels stay known, or a label agent could not answer."""
        return self._recall(input, vector, HoldoutFilter(below=1), Lesson(), self.choices(0), 1)

    def sample(self, holdout: HoldoutFilter, most: int) -> NDArray[np.float32]:
        """The vectors of memories that are evenly spread over the log."""
        rows = np.flatnonzero(~self._hidden(holdout))
        return self._matrix[rows[:: len(rows) // most + 1]]

    def closeness(self, vector: Vector) -> float:
        """The mean similarity of the four nearest memories."""
        rows = self._matrix.nearest(vector, self._hidden(NO_HOLDOUT))[:4]
        return float(np.vecdot(self._matrix[rows], vector).sum() / 4)

    def _recall(
        self,
        input: str,
        vector: Vector,
        holdout: HoldoutFilter,
        lesson: Lesson,
        known: Collection[str],
        most: int,
    ) -> Recall:
        bonuses = self._keywords.bonuses(input, len(self._draws_M))
        while True:
            hidden_M = self._hidden(holdout)
            by_keyword = np.array([row for row in bonuses if not hidden_M[row]], np.intp)
            rows = np.union1d(self._matrix.nearest(vector, hidden_M, most), by_keyword)
            similarity_N = np.vecdot(self._matrix[rows], vector)
            relevance_N = similarity_N + np.array([bonuses.get(r, 0) for r in rows], np.float32)
            best = nearest(relevance_N, most)
            if len(neighbours := self._memories(rows[best])) == len(best):
                break
        return Recall(
            input=input,
            neighbours=tuple(neighbours),
            similarity_N=similarity_N[best],
            relevance_N=relevance_N[best],
            vectors_ND=self._matrix[rows[best]],
            lesson=lesson,
            known=known,
            described={name: float(v @ vector) for name, v in self._descriptions.items()},
        )

    def _hidden(self, holdout: HoldoutFilter) -> NDArray[np.bool_]:
        own = GONE if holdout.own is None else holdout.own
        return np.asarray(self._unfit_M | (self._draws_M < holdout.below) | (self._draws_M == own))

    def _memories(self, rows: NDArray[np.intp]) -> list[Memory]:
        """The live memories of these rows. A retired or stale one is hidden from then on."""
        found = self._trajectories.memories(self._seqs_M[rows].tolist())
        self._unfit_M[rows[[memory is None for memory in found]]] = True
        return [memory for memory in found if memory]

    def choices(self, hide_below: float) -> Collection[str]:
        if not self._format.learns_choices:
            return ()
        if hide_below not in self._known:
            rows = np.flatnonzero(~self._hidden(HoldoutFilter(hide_below)))
            one_each = rows[np.unique(self._answers_M[rows], return_index=True)[1]]
            memories = self._memories(one_each)
            self._known[hide_below] = {self._format.choice(one.answer) for one in memories}
        return self._known[hide_below]
