"""One agent's memory, kept level with the log."""

import asyncio
from collections.abc import Mapping

import structlog

from habitd.daemon.agent.forms import Form, Invalid
from habitd.daemon.memory.embedder import Embedder
from habitd.daemon.memory.index import Index
from habitd.store.experience import Lesson, lesson
from habitd.store.reader import Reader
from habitd.store.vectors import Vector

log = structlog.get_logger()

PAGE = 200


class Bank:
    """Every reader catches up first. So feedback counts from the moment that it is durable."""

    def __init__(self, agent: str, form: Form, reader: Reader, embedder: Embedder) -> None:
        self._agent, self._form, self._reader, self._embedder = agent, form, reader, embedder
        self._described = {name: embedder.embed(text) for name, text in form.descriptions().items()}
        self._index = Index(form, embedder.width, self._described)
        self._seen = 0
        self._catching_up = asyncio.Lock()

    async def embed(self, text: str) -> Vector:
        return await asyncio.to_thread(self._embedder.embed, text)

    async def current(self, stored: Mapping[int, Vector] | None = None) -> Index:
        """`stored` has vectors by task, to save computing them again at start-up."""
        async with self._catching_up:
            while tasks := self._reader.graded_since(self._agent, self._seen, PAGE):
                for key, task in {task.key: task for task in tasks}.items():
                    learnt = self._usable(lesson(self._reader.graded_alike(self._agent, key)))
                    source = learnt.memory or task
                    vector = (stored or {}).get(source.seq)
                    if vector is None:
                        vector = await self.embed(source.input)
                    self._index.put(key, learnt, vector)
                self._seen = tasks[-1].graded_seq or self._seen
        return self._index

    async def reload(self, stored: Mapping[int, Vector]) -> None:
        async with self._catching_up:
            self._index, self._seen = Index(self._form, self._embedder.width, self._described), 0
        await self.current(stored)

    def _usable(self, learnt: Lesson) -> Lesson:
        """An answer may name a tool, label or column that is gone. It stays in the log, unused."""
        try:
            if learnt.memory:
                self._form.check(learnt.memory.answer)
        except Invalid as error:
            log.warning("a memory no longer fits its agent", agent=self._agent, cause=str(error))
            return Lesson(None, learnt.rejected)
        return learnt
