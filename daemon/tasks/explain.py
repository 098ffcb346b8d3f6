"""The owner's views of memory: listings, the trace of an answer, and the verified answers."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.conversation import fault_in, for_caller
from habitd.daemon.agent.payloads import (
    Dataset,
    MemoryContent,
    MemoryDetail,
    MemoryEntry,
    NotApplied,
    TaskFeedback,
    Trace,
    VerifiedAnswer,
)
from habitd.daemon.memory.attribution import replay_gains
from habitd.daemon.memory.recall import RELEVANT
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.tasks.curation import find
from habitd.daemon.text import shorten
from habitd.store.errors import HabitError, NotFound
from habitd.store.experience import Task, holding, lesson, memory_id, memory_seq
from habitd.store.history import History, Search
from habitd.store.notes import Note
from habitd.store.outputs import Output
from habitd.store.reader import Reader
from habitd.store.rules import described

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
        """Notes and then trajectories, newest first; with `search`, the best matches first.

        Stale memories are listed with the live ones, as they need the owner's attention.
        """
        await self._memory.current()
        listed: list[MemoryEntry] = []
        async for source in self._matches(search, level) if search else self._all(level):
            entry = self._entry(source)
            wanted = everything or entry["state"] in ("live", "stale", "too long")
            levels = None, entry["level"], "rule" if "rule" in entry else None
            if wanted and level in levels and (entry["invented"] or not invented):
                listed.append(entry)
            if len(listed) == limit:
                break
        return listed

    async def show(self, memory: str) -> MemoryDetail:
        await self._memory.current()
        return self._detail(find(self._agent, self._reader, memory))

    async def shown_to(self, task: Task, history: History) -> list[Note | Task]:
        """The memories behind a task's answer, as they were then, less the erased."""
        await self._memory.current()
        picked, notes = task.episode.picked if task.episode else (), self._memory.catalogue.notes
        tasks = self._reader.tasks_at([memory_seq(id) for id in picked])
        tasks = await history.as_seen([(source, task) for source in tasks])
        examples = {memory_id(source.seq): source for source in tasks}
        return [source for id in picked if (source := notes.get(id) or examples.get(id))]

    async def why(self, id: str, history: History) -> Trace:
        if not (task := self._reader.task(self._agent.name, id)):
            raise NotFound(f"unknown id {shorten(id)}: {self._agent.name} has no such task")
        episode = task.episode
        picked = episode.picked if episode else ()
        shown = [self._detail(source) for source in await self.shown_to(task, history)]
        return {
            **_feedback(task),
            "output": episode.output.value if episode and episode.output else None,
            "confidence": episode.confidence if episode else None,
            "unsure": episode.unsure if episode else None,
            "out_of_scope": episode.out_of_scope if episode else None,
            "route": episode.route if episode else None,
            "fallback": episode.fallback if episode else None,
            "error": episode.error if episode else None,
            "adapter": self._trained(episode.adapter) if episode else None,
            "encoder": self._trained(episode.encoder) if episode else None,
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
            "left_out": [
                {"of": name, "start": start, "end": end}
                for name, gaps in (episode.left_out.items() if episode else ())
                for start, end in gaps
            ],
            "not_applied": await self._not_applied(task, history),
        }

    async def _not_applied(self, task: Task, history: History) -> list[NotApplied]:
        """The input's lesson as it was then, if the task's format does not admit it."""
        chat, episode = task.framing, task.episode
        if not episode or episode.route == "remembered" or (chat and chat.steps):
            return []
        earlier = [t for t in self._reader.graded_alike(task.agent, task.key) if t.seq < task.seq]
        then = await history.as_seen([(source, task) for source in earlier])
        if not (taught := lesson(holding(then, chat.earlier if chat else ())).verified):
            return []
        try:
            format = for_caller(self._agent.prompter, chat).format
        except HabitError:  # the config has changed since
            return []
        trajectories = self._memory.trajectories
        answer = trajectories.for_format(trajectories.as_declared(taught), format).answer
        fault = fault_in(format, answer)
        return [{"memory": taught.id, "reason": fault}] if fault else []

    def _trained(self, id: str | None) -> dict[str, Any] | None:
        for one in self._agent.adapters.all(None):
            if one.id == id:
                return {
                    one.trained.part: id,
                    "state": one.state,
                    "parent": one.trained.parent,
                    "tasks": len(one.trained.tasks),
                    "reason": one.verdict and one.verdict.reason,
                }
        return None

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

    async def _matches(self, text: str, level: str | None) -> AsyncIterator[Note | Task]:
        """Those that have the words or the id, and then those that are only near in meaning."""
        search, near = Search(text), await self._near(text)
        for source in near:
            if _is_found(source, search):
                yield source
        seen = {source.seq for source in near}
        async for source in self._all(level):
            if source.seq not in seen and _is_found(source, search):
                yield source
        for source in near:
            if not _is_found(source, search):
                yield source

    async def _near(self, text: str) -> list[Note | Task]:
        vector = await self._memory.embed(text)
        recall = (await self._memory.current()).recall(text, vector)
        near = dict(
            zip((m.seq for m in recall.neighbours), recall.relevance_N.tolist(), strict=True)
        )
        found: list[tuple[Note | Task, float]] = [*self._memory.notes.search(text, vector)]
        found += [(task, near[task.seq]) for task in self._reader.tasks_at([*near])]
        found.sort(key=lambda pair: -pair[1])
        return [source for source, relevance in found if relevance >= RELEVANT]

    def _detail(self, source: Note | Task) -> MemoryDetail:
        own = [source] if isinstance(source, Task) else []
        if isinstance(source, Note):
            merged = self._memory.catalogue.absorbed_by(source.id)
            ids = [note.noted.task for note in (source, *merged)]
        else:
            ids = [*source.invention.sources] if source.invention else []
        others = (self._reader.task(self._agent.name, id) for id in dict.fromkeys(ids) if id)
        return {**self._entry(source), "sources": [_feedback(t) for t in (*own, *others) if t]}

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
        if state == "live" and not (
            note.noted.rules or self._agent.prompter.pick_notes("", [note])
        ):
            state = "too long"
        content: MemoryContent = {
            "level": note.noted.level,
            "author": note.noted.author,
            "text": note.noted.text,
            "task": note.noted.task,
            "state": state,
            "invented": None,
            "adopted": note.id in knowledge.adopted,
        }
        if rules := note.noted.rules:
            content["rule"] = described(rules)
            content["rules"] = [rule.model_dump(mode="json", exclude_none=True) for rule in rules]
        return content

    def _trajectory(self, task: Task) -> MemoryContent:
        own = lesson([task]).memory
        alike = self._reader.graded_alike(task.agent, task.key)
        latest = lesson(holding(alike, task.context.turns if task.context else ())).memory
        return {
            "level": "trajectory",
            "author": "agent"
            if task.invention
            else "upstream"
            if own and own.upstream
            else "owner",
            "text": task.input,
            "answer": own.answer.value if own else None,
            "task": task.id,
            "state": self._memory.trajectories.state(own) if own and own == latest else "replaced",
            "invented": task.invention.way if task.invention else None,
            "adopted": False,
        }


def _is_found(source: Note | Task, search: Search) -> bool:
    if isinstance(source, Note):
        return search.finds([source.id, source.noted.task], [source.noted.text])
    memory = lesson([source]).memory
    return search.finds(
        [memory_id(source.seq), source.id], [source.input, memory and memory.answer]
    )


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
    """Oldest first, less those that were invented, are upstream's, or rest on a tool's result."""
    await agent.memory.current()
    found, before = list[VerifiedAnswer](), None
    while tasks := reader.graded_before(agent.name, before, EXPORT_PAGE):
        before = tasks[-1].graded_seq
        for task in tasks:
            memory = lesson(alike := holding(reader.graded_alike(agent.name, task.key))).memory
            if not memory or memory.seq != task.seq or memory.invention or memory.calls:
                continue
            if agent.memory.trajectories.state(memory) == "live" and not memory.upstream:
                served = [one.episode.output for one in alike if one.episode and one.episode.output]
                wrong = [
                    answer.value
                    for answer in dict.fromkeys(served)
                    if await _is_wrong(agent, answer, memory.answer)
                ]
                found.append(
                    VerifiedAnswer(
                        input=task.input,
                        expected=agent.memory.trajectories.as_declared(memory).answer.value,
                        subject=task.subject,
                        rejected=wrong,
                    )
                )
        await asyncio.sleep(0)
    return found[::-1]


async def _is_wrong(agent: Agent, answer: Output, verified: Output) -> bool:
    """Asks no judge, so that the owner's data can be exported without the mentor."""
    score = await asyncio.to_thread(agent.metric, answer, verified)
    return not agent.is_correct(score, answer, verified)
