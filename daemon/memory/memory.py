"""One agent's memory, kept up to date with the log."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.memory.attribution import MemoryStats, MemoryValue, proven
from habitd.daemon.memory.index import Index
from habitd.daemon.memory.notes import NoteIndex
from habitd.daemon.memory.novelty import NoveltyDetector
from habitd.daemon.memory.projection import Projection
from habitd.daemon.memory.recall import NEIGHBOURS, Recall
from habitd.daemon.memory.reranker import POOL, reranked
from habitd.daemon.memory.rules import RuleBook
from habitd.daemon.memory.templates import TemplateFiller
from habitd.daemon.memory.trajectories import Trajectories
from habitd.daemon.models.embedder import Embedder
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.rules.conditions import Checker
from habitd.store.events import MemoryEdited, Noted
from habitd.store.experience import NO_HOLDOUT, HoldoutFilter, holding, lesson, memory_seq
from habitd.store.knowledge import Knowledge, Versions
from habitd.store.notes import Catalogue, Note
from habitd.store.outputs import Output
from habitd.store.reader import Reader
from habitd.store.registry import AdapterRegistry
from habitd.store.vectors import Block, Vector
from habitd.store.wording import plain

PAGE = 200


class AgentMemory:
    """Every read catches up with the log first, so feedback counts as soon as it is durable."""

    def __init__(
        self,
        agent: str,
        spec: AgentSpec,
        actions: ActionSpace,
        registry: AdapterRegistry,
        reader: Reader,
        embedder: Embedder,
        refresh_schema: Callable[[], bool],
        checker: Checker,
    ) -> None:
        """`refresh_schema` rereads the database's tables, and returns whether they changed."""
        self.checker = checker
        self._agent, self._spec, self._actions, self._registry = agent, spec, actions, registry
        self._refresh_schema = refresh_schema
        self._reader, self._embedder = reader, embedder
        descriptions = actions.format.descriptions().items()
        self._described = {name: embedder.embed(text) for name, text in descriptions}
        self.novelty: NoveltyDetector | None = None
        if spec.check_scope and actions.format.has_classes:
            self.novelty = NoveltyDetector(
                embedder, [spec.instructions, *dict(descriptions).values()]
            )
        self._tuned: dict[Path, Embedder] = {}  # at most one is kept loaded
        self._loading, self._catching_up = asyncio.Lock(), asyncio.Lock()
        self._empty()

    def _empty(self) -> None:
        actions, width = self._actions, self._embedder.width
        self._cues: dict[int, Vector] = {}
        self._seen = self._noted = 0
        self._surveyed = False
        self.catalogue = Catalogue()
        self.trajectories = Trajectories(self._agent, actions, self._reader, self.catalogue)
        self.notes = NoteIndex(self.catalogue, self.trajectories, actions, width)
        self.rules = RuleBook(self.notes, actions.format, self.checker)
        self._index = Index(actions.format, self.trajectories, width, self._described)
        self._stats = MemoryStats(self._agent, self._reader, self.catalogue)
        self._templates = TemplateFiller(actions, self.notes, self._embedder)

    async def embed(self, text: str) -> Vector:
        return await asyncio.to_thread(self._embedder.embed, text)

    def retriever_in_service(self) -> Path | None:
        """The file of a retriever that 0.1.0 tuned. If none serves, the loaded one is freed."""
        if not self._spec.tune_retriever:
            return None
        weights = self._registry.retriever(self._embedder.identity)
        if not weights or self._registry.encoder():
            self._tuned, weights = {}, None
        return weights

    async def retriever(self, weights: Path | None) -> Embedder | None:
        if not weights:
            return None
        async with self._loading:
            if weights not in self._tuned:
                self._tuned = {weights: await asyncio.to_thread(self._embedder.tuned, weights)}
            return self._tuned[weights]

    @property
    def versions(self) -> Versions:
        return self.catalogue.versions

    def knowledge(self) -> Knowledge:
        """The notes in force for the adapter in service."""
        return self.versions.of(self._registry.serving().adapter if self.versions.own else None)

    async def recall(
        self,
        input: str,
        holdout: HoldoutFilter,
        knowledge: Knowledge,
        retriever: Path | None,
        *,
        templates: bool = True,
    ) -> Recall:
        """Finds neighbours and notes, fills in learnt tools, reranks, and adds measured values."""
        spec, vector, tuned = self._spec, await self.embed(input), await self.retriever(retriever)
        index = await self.current()
        recall = index.recall(input, vector, holdout, POOL if tuned else NEIGHBOURS)
        near_N, sample = recall.similarity_N, partial(index.sample, holdout)
        offers, tools = self.notes.recall(input, vector, holdout, knowledge, written=spec.write)
        recall = replace(recall, offers=tuple(offers))
        sourced = [(note, source) for note in tools if (source := self.trajectories.source(note))]
        if templates and sourced:
            fill = self._templates.with_examples
            recall = await asyncio.to_thread(fill, recall, vector, sourced, holdout)
        if self.novelty and self.novelty.is_novel(input, vector, near_N, sample):
            known = any(plain(one.input) == plain(input) for one in recall.neighbours)
            recall = replace(recall, out_of_scope=not known)  # a learnt tool may have its wording
        if tuned:
            recall = await asyncio.to_thread(reranked, recall, tuned)
        recall = await self.rules.with_rules(recall, knowledge)
        if not spec.attribute:
            return recall
        adapter = self._registry.newest()
        ids = recall.ordered(range(min(len(recall.neighbours), 2 * spec.memories))).ids
        stats = {id: self._stats.value_of(id, adapter, holdout) for id in ids}
        pinned = {id for id in ids if self.catalogue.standing(id).pinned}
        return replace(
            recall,
            values={id: one.value for id, one in stats.items() if one.value is not None},
            proven={one.note.id for one in offers if proven(stats[one.note.id].samples)},
            established={id for id, one in stats.items() if one.established} - pinned,
            failing={id for id, one in stats.items() if one.failing},
        )

    async def recall_nothing(self, input: str) -> Recall:
        vector = await self.embed(input)
        return (await self.current()).recall_nothing(input, vector)

    def known_labels(self) -> Collection[str]:
        """Those that feedback has named, as far as memory has caught up with the log."""
        return self._index.choices(0)

    def value_of(self, memory: str, holdout: HoldoutFilter = NO_HOLDOUT) -> MemoryValue:
        return self._stats.value_of(memory, self._registry.newest(), holdout)

    async def current(self) -> Index:
        """Catches up with the log, and returns the index."""
        async with self._catching_up:
            edited, schema_changed = await self._read_notes(), self._refresh_schema()
            self._surveyed &= not schema_changed
            if edited or schema_changed:
                self.trajectories.forget_all()
                self._index.reconsider(memory_seq(id) for id in self.catalogue.standings)
            while tasks := self._reader.graded_since(self._agent, self._seen, PAGE):
                if withdrawn := [task for task in tasks if task.withdrawn]:
                    self._stats.forget()
                for key in dict.fromkeys(task.key for task in tasks):
                    alike = self._reader.graded_alike(self._agent, key)
                    memory = lesson(holding(alike)).memory
                    alike += [task for task in withdrawn if task.key == key]
                    if not self._index.revise(alike, memory) and memory:
                        self._index.extend(Block.of(memory, await self.embed(memory.input)))
                self._seen = tasks[-1].changed_seq
            self._stats.catch_up()
        return self._index

    async def unused(self) -> dict[int, Output]:
        """By task, the verified answers that the config no longer admits, less the retired."""
        index = await self.current()
        if not self._surveyed:
            await index.survey()
            self._surveyed = index is self._index
        standings = self.catalogue.standings.items()
        return index.unused({memory_seq(id) for id, one in standings if one.state == "retired"})

    async def load(self, projection: Projection) -> None:
        """Starts from LanceDB, so that only the end of the log is left to read."""
        async with self._catching_up:
            self._empty()  # first: after a failure, the whole log is left to read
            blocks, self._cues, self._seen = await projection.stored_memories(self._agent)
            while blocks:  # each is let go once it is copied
                self._index.extend(blocks.pop(0))

    async def _read_notes(self) -> bool:
        """Applies new events about notes. Returns whether one of them edited a trajectory."""
        events, edited = self._reader.notes_since(self._agent, self._noted), False
        for seq, event in events:
            if isinstance(event, Noted):
                vector = self._cues.pop(seq) if seq in self._cues else await self.embed(event.cue)
                self.notes.add(Note(seq, event), vector)
            edited |= isinstance(event, MemoryEdited) and event.memory not in self.catalogue.notes
            self.catalogue.apply(seq, event)
            self._noted = seq
        if events:
            self.notes.refresh_always_shown()
        return edited
