"""Keeps LanceDB up to date with the log."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import structlog

from habitd.daemon.models.embedder import Embedder
from habitd.store.chain import Head
from habitd.store.events import Erased, Renamed
from habitd.store.experience import Memory, Task, holding, lesson
from habitd.store.folder import Folder
from habitd.store.reader import Reader
from habitd.store.vectors import Block, Row, Vector, Vectors, discard

logger = structlog.get_logger()

PAGE = 256
T = TypeVar("T")
Affected = tuple[Task, Memory | None]
Stored = tuple[list[Block], dict[int, Vector], int]
"""Trajectories, the cue of each note, and the last event that the trajectories reflect."""


class Projection:
    def __init__(self, folder: Folder, reader: Reader, embedder: Embedder) -> None:
        self._folder, self._reader, self._embedder = folder, reader, embedder
        self.problem: str | None = None
        self._vectors: Vectors | None = None
        self._busy = asyncio.Lock()
        # One thread, so that a call whose caller was cancelled still ends before the next begins.
        self._thread = ThreadPoolExecutor(1, "lancedb")

    def close(self) -> None:
        self._thread.shutdown()

    async def stored_memories(self, agent: str) -> Stored:
        """Reads an agent's memories from LanceDB, which is filled first only if it is empty."""

        async def read(vectors: Vectors) -> Stored:
            if not vectors.head.seq:
                await self._project_all(vectors)
            blocks = await self._run(vectors.memories, agent)
            return blocks, await self._run(vectors.notes, agent), vectors.head.seq

        return await self._with_repair(read)

    async def step(self) -> bool:
        """Projects one page of changes. Returns whether more may be waiting."""
        return await self._with_repair(self._project_page)

    async def catch_up(self) -> int:
        """Returns the number of interactions that LanceDB then holds."""

        async def count(vectors: Vectors) -> int:
            await self._project_all(vectors)
            return await self._run(vectors.interactions)

        return await self._with_repair(count)

    async def rebuild(self) -> int:
        async with self._busy:
            await self._discard()
        return await self.catch_up()

    async def rename(self, rename: Renamed, commit: Callable[[], Awaitable[None]]) -> None:
        """Awaits the rename's `commit`, and then brings the rows that it outdates up to date."""
        async with self._busy:
            try:
                vectors = await self._open()
                await self._run(vectors.unstamp)
                await commit()
                if rename.what == "agent":
                    await self._run(vectors.rename, rename.old, rename.new)
                else:
                    await self._project_all(vectors)
                    seqs = [*self._reader.labelled(rename.agent, rename.new).values()]
                    for start in range(0, len(seqs), PAGE):
                        tasks = self._reader.tasks_at(seqs[start : start + PAGE])
                        await self._run(self._write, vectors, self._affected(tasks), vectors.head)
                await self._run(vectors.stamp)
            except BaseException:
                await self._discard()
                raise

    async def erase(self, erasures: Sequence[Erased]) -> None:
        kin = [seq for one in erasures for seq in one.kin]
        gone = {seq for one in erasures for seq in one.events}

        async def without(vectors: Vectors) -> None:
            await self._project_all(vectors)
            if freed := self._affected(self._reader.tasks_at(kin)):
                await self._run(self._write, vectors, freed, vectors.head)
            await self._run(vectors.copy_without, gone, self._folder.scratch)
            await self._discard()
            self._folder.scratch.rename(self._folder.vectors)

        await self._with_repair(without)

    async def _with_repair(self, work: Callable[[Vectors], Awaitable[T]]) -> T:
        """Runs `work`. After any failure, discards LanceDB and runs it once more."""
        async with self._busy:
            try:
                return await work(await self._open())
            except Exception as error:  # LanceDB never syncs, so any hard stop may have damaged it
                self.problem = "LanceDB was damaged, and is being made anew from the log"
                logger.warning(self.problem, cause=str(error)[:200])  # the cause holds no text
                await self._discard()
                return await work(await self._open())

    async def _open(self) -> Vectors:
        if not self._vectors:
            path, embedder = self._folder.vectors, self._embedder
            opened = await self._run(Vectors, path, embedder.identity, embedder.width)
            foreign = opened.last_note and not self._reader.cues_since(opened.last_note - 1, 1)
            if foreign or opened.head != self._reader.head_at(opened.head.seq):
                raise ValueError("it was made from another log, or from a later state of this one")
            self._vectors = opened
        return self._vectors

    async def _project_all(self, vectors: Vectors) -> None:
        while await self._project_page(vectors):
            pass

    async def _project_page(self, vectors: Vectors) -> bool:
        if changed := self._reader.changed_since(vectors.head.seq, PAGE):
            head = self._reader.head_at(changed[-1].changed_seq)
            await self._run(self._write, vectors, self._affected(changed), head)
        if cues := self._reader.cues_since(vectors.last_note, PAGE):
            await self._run(self._write_notes, vectors, cues)
        if not (more := PAGE in (len(changed), len(cues))):
            self.problem = None
        return more

    def _affected(self, changed: list[Task]) -> list[Affected]:
        """Feedback on one task can end the memory of another with the same input."""
        affected: dict[int, Affected] = {task.seq: (task, None) for task in changed}
        for agent, key in {(t.agent, t.key) for t in changed if t.graded_seq or t.withdrawn}:
            alike = self._reader.graded_alike(agent, key)
            affected |= {task.seq: (task, None) for task in alike}
            if memory := lesson(holding(alike)).memory:
                affected[memory.seq] = affected[memory.seq][0], memory
        return list(affected.values())

    def _write(self, vectors: Vectors, tasks: list[Affected], head: Head) -> None:
        rows = [Row(task, self._embedder.embed(task.input), memory) for task, memory in tasks]
        vectors.write(rows, head)

    def _write_notes(self, vectors: Vectors, cues: list[tuple[int, str, str]]) -> None:
        vectors.write_notes([(seq, agent, self._embedder.embed(cue)) for seq, agent, cue in cues])

    async def _discard(self) -> None:
        self._vectors = None
        await self._run(discard, self._folder.vectors)

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
