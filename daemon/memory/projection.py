"""Keeps LanceDB level with the log."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import structlog

from habitd.daemon.memory.embedder import Embedder
from habitd.store.chain import Head
from habitd.store.experience import Task, lesson
from habitd.store.folder import Folder
from habitd.store.reader import Reader
from habitd.store.vectors import Row, Vector, Vectors, discard

logger = structlog.get_logger()

PAGE = 256
T = TypeVar("T")


class Projection:
    def __init__(self, folder: Folder, reader: Reader, embedder: Embedder) -> None:
        self._folder, self._reader, self._embedder = folder, reader, embedder
        self._vectors: Vectors | None = None
        self._busy = asyncio.Lock()
        # One thread, so that a call whose caller was cancelled still ends before the next begins.
        self._thread = ThreadPoolExecutor(1, "lancedb")

    def close(self) -> None:
        self._thread.shutdown()

    async def stored_memories(self) -> dict[int, Vector]:
        return await self._level_then(Vectors.memories)

    async def catch_up(self) -> int:
        """Returns the number of interactions that LanceDB then holds."""
        return await self._level_then(Vectors.interactions)

    async def rebuild(self) -> int:
        async with self._busy:
            await self._discard()
        return await self.catch_up()

    async def _level_then(self, read: Callable[[Vectors], T]) -> T:
        async with self._busy:
            try:
                return await self._run(read, await self._level())
            except Exception as error:  # it never syncs, so any hard stop may have damaged it
                logger.warning("rebuilding LanceDB from the log", cause=str(error)[:200])
                await self._discard()
                return await self._run(read, await self._level())

    async def _level(self) -> Vectors:
        if not self._vectors:
            embedder = self._embedder
            opened = await self._run(
                Vectors, self._folder.vectors, embedder.identity, embedder.width
            )
            if opened.head != self._reader.head_at(opened.head.seq):
                raise ValueError("it was made from another log, or from a later state of this one")
            self._vectors = opened
        while changed := self._reader.changed_since(self._vectors.head.seq, PAGE):
            head = self._reader.head_at(changed[-1].changed_seq)
            await self._run(self._write, self._vectors, self._affected(changed), head)
        return self._vectors

    def _affected(self, changed: list[Task]) -> list[tuple[Task, bool]]:
        """Feedback on one task can end the memory of another with the same input."""
        affected = {task.seq: (task, False) for task in changed}
        for agent, key in {(task.agent, task.key) for task in changed if task.graded_seq}:
            alike = self._reader.graded_alike(agent, key)
            memory = lesson(alike).memory
            affected |= {
                task.seq: (task, bool(memory and memory.seq == task.seq)) for task in alike
            }
        return list(affected.values())

    def _write(self, vectors: Vectors, tasks: list[tuple[Task, bool]], head: Head) -> None:
        rows = [Row(task, self._embedder.embed(task.input), live) for task, live in tasks]
        vectors.write(rows, head)

    async def _discard(self) -> None:
        self._vectors = None
        await self._run(discard, self._folder.vectors)

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
