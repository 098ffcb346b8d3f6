"""The text of one agent's memories, read from the log when it is needed."""

from collections.abc import Sequence

import structlog
from cachetools import LRUCache

from habitd.daemon.agent.forms import Form, Invalid
from habitd.store.experience import Lesson, Memory, Task, input_key, lesson
from habitd.store.reader import Reader

log = structlog.get_logger()

KEPT = 4096


class Lessons:
    def __init__(self, agent: str, form: Form, reader: Reader) -> None:
        self._agent, self._form, self._reader = agent, form, reader
        self._by_key: LRUCache[str, Lesson] = LRUCache(KEPT)
        self._by_task: LRUCache[int, Memory | None] = LRUCache(KEPT)

    def count(self) -> int:
        return self._reader.graded_inputs(self._agent)

    def about(self, input: str) -> Lesson:
        if (key := input_key(input)) not in self._by_key:
            learnt = lesson(self._reader.graded_alike(self._agent, key))
            self._by_key[key] = Lesson(self._usable(learnt.memory), learnt.rejected)
        return self._by_key[key]

    def memories(self, seqs: Sequence[int]) -> list[Memory | None]:
        """Of tasks that are the source of one. None where it no longer stands."""
        found = {seq: self._by_task[seq] for seq in seqs if seq in self._by_task}
        for task in self._reader.tasks_at([seq for seq in seqs if seq not in found]):
            found[task.seq] = self._by_task[task.seq] = self._usable(lesson([task]).memory)
        return [found.get(seq) for seq in seqs]

    def forget(self, alike: Sequence[Task]) -> None:
        for task in alike:
            self._by_key.pop(task.key, None)
            self._by_task.pop(task.seq, None)

    def _usable(self, memory: Memory | None) -> Memory | None:
        """An answer may name a tool, label or column that is gone. It stays in the log, unused."""
        try:
            if memory:
                self._form.check(memory.answer)
        except Invalid as error:
            log.warning("a memory no longer fits its agent", agent=self._agent, cause=str(error))
            return None
        return memory
