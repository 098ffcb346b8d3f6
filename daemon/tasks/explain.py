"""The owner's views of memory: listings, the trace of an answer, and the verified answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import (
    Dataset,
    MemoryContent,
    MemoryDetail,
    MemoryEntry,
    TaskFeedback,
    Trace,
    VerifiedAnswer,
)
from habitd.daemon.memory.attribution import replay_gains
from habitd.daemon.memory.recall import RELEVANT
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.tasks.curation import find
from habitd.daemon.text import shorten
from habitd.store.errors import NotFound
from habitd.store.experience import Task, lesson, memory_id
from habitd.store.notes import Note
from habitd.store.reader import Reader

PAGE = 500
EXPORT_PAGE = 200


class MemoryInspector:
    def __init__(self, agent: Agent, reader: Reader) -> None:
        self._agent, self._memory, self._reader = agent, agent.memory, reader

    async def listing(
        self,
        level: str | None,
        search: str | None,
        *,
        everything: bool,
        limit: int | None,
        invented: bool = False,
    ) -> list[MemoryEntry]:
        """Notes and then trajectories, newest first; with `search`, the most relevant first.

        Stale memories are listed with the live ones, as they need the owner's attention.
        """
        await self._memory.current()
        listed: list[MemoryEntry] = []
        async for source in self._matches(search) if search else self._all(level):
            entry = self._entry(source)
            wanted = everything or entry["state"] in ("live", "stale", "too long")
            if wanted and level in (None, entry["level"]) and (entry["invented"] or not invented):
                listed.append(entry)
            if len(listed) == limit:
                break
        return listed

    async def show(self, memory: str) -> MemoryDetail:
        await self._memory.current()
        source = find(self._agent, self._reader, memory)
        tasks = [source.id if isinstance(source, Task) else source.noted.task]
        if isinstance(source, Task) and source.invention:
            tasks += [*source.invention.sources]
        tasks += [note.noted.task for note in self._memory.catalogue.absorbed_by(memory)]
        found = (self._reader.task(self._agent.name, id) for id in dict.fromkeys(tasks) if id)
        return {**self._entry(source), "sources": [_feedback(task) for task in found if task]}

    async def why(self, id: str) -> Trace:
        if not (task := self._reader.task(self._agent.name, id)):
            raise NotFound(f"unknown id {shorten(id)}: {self._agent.name} has no such task")
        episode = task.episode
        adapter: dict[str, Any] | None = None
        for one in self._agent.adapters.all():
            if episode and one.id == episode.adapter:
                adapter = {
                    "adapter": one.id,
                    "state": one.state,
                    "parent": one.trained.parent,
                    "tasks": len(one.trained.tasks),
                    "reason": one.verdict and one.verdict.reason,
                }
        picked, shown = episode.picked if episode else (), []
        for memory in picked:
            with suppress(NotFound):  # it was erased
                shown.append(await self.show(memory))
        return {
            **_feedback(task),
            "output": episode.output.value if episode and episode.output else None,
            "confidence": episode.confidence if episode else None,
            "unsure": episode.unsure if episode else None,
            "route": episode.route if episode else None,
            "error": episode.error if episode else None,
            "adapter": adapter,
            "steps": [
                step.call.model_dump() | step.model_dump(include={"result", "failed", "via"})
                for step in task.steps
            ],
            "rounds": [
                one.step.call.model_dump()
                | {"result": one.step.result, "output": one.output.value if one.output else None}
                for one in self._reader.continuations(self._agent.name, id)
            ],
            "memories": shown,
            "passed_over": [one for one in episode.offered if one not in picked] if episode else [],
        }

    async def _all(self, level: str | None) -> AsyncIterator[Note | Task]:
        for note in [*reversed(self._memory.catalogue.notes.values())]:
            yield note
        before = None
        while level in (None, "trajectory") and (
            tasks := self._reader.graded_before(self._agent.name, before, PAGE)
        ):
            for task in tasks:
                if lesson([task]).memory:
                    yield task
            before = tasks[-1].graded_seq
            await asyncio.sleep(0)

    async def _matches(self, text: str) -> AsyncIterator[Note | Task]:
        vector = await self._memory.embed(text)
        recall = (await self._memory.current()).recall(text, vector)
        near = dict(
            zip((m.seq for m in recall.neighbours), recall.relevance_N.tolist(), strict=True)
        )
        found: list[tuple[Note | Task, float]] = [*self._memory.notes.search(text, vector)]
        found += [(task, near[task.seq]) for task in self._reader.tasks_at([*near])]
        for source, relevance in sorted(found, key=lambda pair: -pair[1]):
            if relevance >= RELEVANT:
                yield source

    def _entry(self, source: Note | Task) -> MemoryEntry:
        id = memory_id(source.seq)
        standing, stats = self._memory.catalogue.standing(id), self._memory.value_of(id)
        gains = replay_gains(stats.samples)
        content = self._note(source) if isinstance(source, Note) else self._trajectory(source)
        return {
            "id": id,
            **content,
            "pinned": standing.pinned,
            "into": standing.into,
            "reason": standing.reason,
            "value": stats.value and round(stats.value, 4),
            "picked": len(stats.rewards),
            "replays": len(gains),
            "fixed": gains.count(1),
            "broke": gains.count(-1),
        }

    def _note(self, note: Note) -> MemoryContent:
        state: str = self._memory.notes.state(note, knowledge := self._memory.knowledge())
        if state == "live" and not self._agent.prompter.pick_notes("", [note]):
            state = "too long"
        return {
            "level": note.noted.level,
            "author": note.noted.author,
            "text": note.noted.text,
            "task": note.noted.task,
            "state": state,
            "invented": None,
            "adopted": note.id in knowledge.adopted,
        }

    def _trajectory(self, task: Task) -> MemoryContent:
        own = lesson([task]).memory
        latest = lesson(self._reader.graded_alike(task.agent, task.key)).memory
        return {
            "level": "trajectory",
            "author": "agent" if task.invention else "owner",
            "text": task.input,
            "answer": own.answer.value if own else None,
            "task": task.id,
            "state": self._memory.trajectories.state(own) if own and own == latest else "replaced",
            "invented": task.invention.way if task.invention else None,
            "adopted": False,
        }


def _feedback(task: Task) -> TaskFeedback:
    return {
        "id": task.id,
        "input": task.input,
        "reward": task.reward,
        "expected": task.expected.value if task.expected else None,
        "comment": task.comment,
        "invented": task.invention.way if task.invention else None,
    }


async def dataset(agent: Agent, reader: Reader) -> Dataset:
    tools = agent.format.tools if isinstance(agent.format, ToolCallFormat) else []
    return {
        "system": agent.spec.instructions if tools else agent.prompter.system,
        "output": agent.spec.output,
        "tools": [tool.model_dump(exclude={"safe"}) for tool in tools],
        "answers": await _verified_answers(agent, reader),
    }


async def _verified_answers(agent: Agent, reader: Reader) -> list[VerifiedAnswer]:
    """Oldest first, without those that were invented or that rest on a tool's result."""
    await agent.memory.current()
    found, before = list[VerifiedAnswer](), None
    while tasks := reader.graded_before(agent.name, before, EXPORT_PAGE):
        before = tasks[-1].graded_seq
        for task in tasks:
            memory = lesson(alike := reader.graded_alike(agent.name, task.key)).memory
            if not memory or memory.seq != task.seq or memory.invention or memory.calls:
                continue
            if agent.memory.trajectories.state(memory) == "live":
                served = [one.episode.output for one in alike if one.episode and one.episode.output]
                wrong = [
                    answer.value
                    for answer in {one.identity: one for one in served}.values()
                    if await agent.grade(answer, memory.answer) < 1
                ]
                found.append(
                    VerifiedAnswer(
                        input=task.input,
                        expected=memory.answer.value,
                        subject=task.subject,
                        rejected=wrong,
                    )
                )
        await asyncio.sleep(0)
    return found[::-1]
