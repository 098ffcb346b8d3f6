"""One agent's memory, kept level with the log."""

import asyncio

from habitd.daemon.agent.forms import Form
from habitd.daemon.memory.embedder import Embedder
from habitd.daemon.memory.index import Index
from habitd.daemon.memory.lessons import Lessons
from habitd.daemon.memory.projection import Projection
from habitd.store.experience import lesson
from habitd.store.reader import Reader
from habitd.store.vectors import Block, Vector

PAGE = 200


class Bank:
    """Every reader catches up first. So feedback counts from the moment that it is durable."""

    def __init__(self, agent: str, form: Form, reader: Reader, embedder: Embedder) -> None:
        self._agent, self._form, self._reader, self._embedder = agent, form, reader, embedder
        self._described = {name: embedder.embed(text) for name, text in form.descriptions().items()}
        self._index, self._seen = self._blank(), 0
        self._catching_up = asyncio.Lock()

    async def embed(self, text: str) -> Vector:
        return await asyncio.to_thread(self._embedder.embed, text)

    async def current(self) -> Index:
        async with self._catching_up:
            while tasks := self._reader.graded_since(self._agent, self._seen, PAGE):
                for key in dict.fromkeys(task.key for task in tasks):
                    alike = self._reader.graded_alike(self._agent, key)
                    memory = lesson(alike).memory
                    if not self._index.revise(alike, memory) and memory:
                        self._index.extend(Block.of(memory, await self.embed(memory.input)))
                self._seen = tasks[-1].changed_seq
        return self._index

    async def load(self, projection: Projection) -> None:
        """Starts from LanceDB, so that only the end of the log is left to read."""
        async with self._catching_up:
            blocks, seen = await projection.stored_memories(self._agent)
            self._index, self._seen = self._blank(), seen
            while blocks:  # each is let go once it is copied
                self._index.extend(blocks.pop(0))

    def _blank(self) -> Index:
        lessons = Lessons(self._agent, self._form, self._reader)
        return Index(self._form, lessons, self._embedder.width, self._described)
