"""One agent's live memories as a matrix, which is faster to search than LanceDB at this size."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from habitd.daemon.agent.forms import Form
from habitd.daemon.agent.recall import Recall, nearest
from habitd.store.experience import Lesson, Memory, held_out_share, input_key
from habitd.store.vectors import Vector


class Index:
    def __init__(self, form: Form, width: int, descriptions: dict[str, Vector]) -> None:
        self._form, self._descriptions = form, descriptions
        self._rows: dict[str, int] = {}  # by input key; an input keeps its row for good
        self._lessons: list[Lesson] = []
        self._vectors_MD = np.zeros((64, width), np.float32)
        self._draws_M = np.zeros(64)  # -1 where there is no live memory
        self._known: Counter[str] = Counter()

    @property
    def held_out_share(self) -> float:
        return held_out_share(len(self._rows))

    def memories(self) -> list[Memory]:
        return [lesson.memory for lesson in self._lessons if lesson.memory]

    def held_out(self) -> list[Memory]:
        share = self.held_out_share
        return [memory for memory in self.memories() if memory.draw < share]

    def vector(self, memory: Memory) -> Vector:
        return np.array(self._vectors_MD[self._rows[input_key(memory.input)]])

    def put(self, key: str, lesson: Lesson, vector: Vector) -> None:
        row = self._rows.setdefault(key, len(self._rows))
        if row == len(self._lessons):
            self._lessons.append(Lesson())
        if row == len(self._draws_M):
            self._vectors_MD = np.concatenate([self._vectors_MD, np.zeros_like(self._vectors_MD)])
            self._draws_M = np.concatenate([self._draws_M, np.zeros_like(self._draws_M)])
        for memory, change in ((self._lessons[row].memory, -1), (lesson.memory, 1)):
            if memory:
                self._known[self._form.choice(memory.answer)] += change
        self._lessons[row] = lesson
        self._vectors_MD[row] = vector
        self._draws_M[row] = lesson.memory.draw if lesson.memory else -1

    def recall(self, input: str, vector: Vector) -> Recall:
        row = self._rows.get(input_key(input))
        return self._recall(vector, 0, Lesson() if row is None else self._lessons[row])

    def blindfolded(self) -> Callable[[Memory], Recall]:
        """Recall for held-out tasks, as if none of them had ever been graded."""
        share = self.held_out_share
        known = {self._form.choice(m.answer) for m in self.memories() if m.draw >= share}
        return lambda task: replace(self._recall(self.vector(task), share, Lesson()), known=known)

    def recall_nothing(self, vector: Vector) -> Recall:
        """No examples. The labels stay known, since a label agent could not answer otherwise."""
        return self._recall(vector, 1, Lesson())

    def _recall(self, vector: Vector, hide_below: float, lesson: Lesson) -> Recall:
        count = len(self._lessons)
        similarity_M = self._vectors_MD[:count] @ vector
        similarity_M[self._draws_M[:count] < hide_below] = -np.inf
        rows = nearest(similarity_M)
        return Recall(
            neighbours=tuple(memory for row in rows if (memory := self._lessons[row].memory)),
            similarity_N=similarity_M[rows],
            vectors_ND=self._vectors_MD[rows],
            lesson=lesson,
            known=(+self._known).keys(),
            described={name: float(v @ vector) for name, v in self._descriptions.items()},
        )
