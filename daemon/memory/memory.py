"""One agent's memory, kept level with the log."""

import asyncio
from dataclasses import replace

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.memory.attribution import MemoryStats, MemoryValue, proven
from habitd.daemon.memory.index import Index
from habitd.daemon.memory.notes import NoteIndex
from habitd.daemon.memory.projection import Projection
from habitd.daemon.memory.recall import NEIGHBOURS, Recall
from habitd.daemon.memory.reranker import POOL, RetrieverCache, reranked
from habitd.daemon.memory.templates import TemplateFiller
from habitd.daemon.memory.trajectories import Trajectories
from habitd.daemon.models.embedder import Embedder
from habitd.store.events import MemoryEdited, Noted
from habitd.store.experience import NO_HOLDOUT, HoldoutFilter, lesson
from habitd.store.knowledge import Knowledge, Versions
from habitd.store.notes import Catalogue, Note
from habitd.store.reader import Reader
from habitd.store.registry import AdapterRegistry
from habitd.store.vectors import Block, Vector

PAGE = 200


class AgentMemory:
    """Every reader catches up first. So feedback counts from the moment that it is durable."""

    def __init__(
        self, prompter: Prompter, shelf: AdapterRegistry, reader: Reader, embedder: Embedder
    ) -> None:
        self._agent, self._prompter, self._registry = prompter.name, prompter, shelf
        self._reader, self._embedder = reader, embedder
        descriptions = prompter.format.descriptions().items()
        self._described = {name: embedder.embed(text) for name, text in descriptions}
        self._retrievers, self._catching_up = RetrieverCache(shelf, embedder), asyncio.Lock()
        self._empty()

    def _empty(self) -> None:
        actions, width = self._prompter.actions, self._embedder.width
        self._cues: dict[int, Vector] = {}
        self._seen = self._noted = 0
        self.catalogue = Catalogue()
        self.lessons = Trajectories(self._agent, actions, self._reader, self.catalogue)
        self.notes = NoteIndex(self.catalogue, self.lessons, width)
        self._index = Index(actions.format, self.lessons, width, self._described)
        self._stats = MemoryStats(self._agent, self._reader, self.catalogue)
        self._templates = TemplateFiller(actions, self.notes, self._embedder)

    async def embed(self, text: str) -> Vector:
        return await asyncio.to_thread(self._embedder.embed, text)

    async def retriever(self) -> Embedder | None:
        return await self._retrievers.serving() if self._prompter.spec.tune_retriever else None

    @property
    def versions(self) -> Versions:
        return self.catalogue.versions

    def knowledge(self) -> Knowledge:
        """That of the adapter in service."""
        return self.versions.of(self._registry.serving().adapter if self.versions.own else None)

    async def recall(
        self,
        input: str,
        holdout: HoldoutFilter = NO_HOLDOUT,
        *,
        tools: bool = True,
        tuned: bool = True,
        knowledge: Knowledge | None = None,
    ) -> Recall:
        spec, vector = self._prompter.spec, await self.embed(input)
        retriever = await self.retriever() if tuned else None
        most = POOL if retriever else NEIGHBOURS
        recall = (await self.current()).recall(input, vector, holdout, most)
        known = knowledge or self.knowledge()
        offers, templates = self.notes.recall(input, vector, holdout, known, written=spec.write)
        recall = replace(recall, offers=tuple(offers))
        sourced = [(note, self.lessons.source(note)) for note in templates]
        if tools and (fitting := [(note, source) for note, source in sourced if source]):
            tailor = self._templates.with_examples
            recall = await asyncio.to_thread(tailor, recall, vector, fitting, holdout)
        if retriever:
            recall = await asyncio.to_thread(reranked, recall, retriever)
        if not spec.attribute:
            return recall
        adapter = self._registry.newest()
        ids = recall.ordered(range(min(len(recall.neighbours), 2 * spec.memories))).ids
        worths = {id: self._stats.value_of(id, adapter, holdout) for id in ids}
        pinned = {id for id in ids if self.catalogue.standing(id).pinned}
        return replace(
            recall,
            values={id: worth.value for id, worth in worths.items() if worth.value is not None},
            proven={one.note.id for one in offers if proven(worths[one.note.id].samples)},
            seasoned={id for id, worth in worths.items() if worth.seasoned} - pinned,
            failing={id for id, worth in worths.items() if worth.failing},
        )

    def value_of(self, memory: str, holdout: HoldoutFilter = NO_HOLDOUT) -> MemoryValue:
        return self._stats.value_of(memory, self._registry.newest(), holdout)

    async def current(self) -> Index:
        async with self._catching_up:
            tended, reshaped = await self._read_notes(), self._prompter.refresh()
            if tended or reshaped:
                self.lessons.forget_all()
                self._index.reconsider(int(id[1:]) for id in self.catalogue.standings)
            while tasks := self._reader.graded_since(self._agent, self._seen, PAGE):
                for key in dict.fromkeys(task.key for task in tasks):
                    alike = self._reader.graded_alike(self._agent, key)
                    memory = lesson(alike).memory
                    if not self._index.revise(alike, memory) and memory:
                        self._index.extend(Block.of(memory, await self.embed(memory.input)))
                self._seen = tasks[-1].changed_seq
            self._stats.catch_up()
        return self._index

    async def load(self, projection: Projection) -> None:
        """Starts from LanceDB, so that only the end of the log is left to read."""
        async with self._catching_up:
            self._empty()  # first: after a failure, the whole log is left to read
            blocks, self._cues, self._seen = await projection.stored_memories(self._agent)
            while blocks:  # each is let go once it is copied
                self._index.extend(blocks.pop(0))

    async def _read_notes(self) -> bool:
        """Returns whether a trajectory was tended."""
        events, tended = self._reader.notes_since(self._agent, self._noted), False
        for seq, event in events:
            if isinstance(event, Noted):
                vector = self._cues.pop(seq) if seq in self._cues else await self.embed(event.cue)
                self.notes.add(Note(seq, event), vector)
            tended |= isinstance(event, MemoryEdited) and event.memory not in self.catalogue.notes
            self.catalogue.apply(seq, event)
            self._noted = seq
        if events:
            self.notes.take_stock()
        return tended
