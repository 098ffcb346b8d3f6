"""Erasing tasks and notes from a running core, with all that came of them."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from pydantic import JsonValue

from habitd.daemon.agent.agent import AgentRegistry
from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.config.schema import Retention
from habitd.daemon.learning.reflection.reviewer import Reviewer
from habitd.daemon.learning.scheduler import Scheduler
from habitd.daemon.memory.projection import Projection
from habitd.daemon.tasks.intake import Intake
from habitd.daemon.tasks.worker import Workers
from habitd.daemon.text import shorten
from habitd.store import adapters
from habitd.store.erasure import Scope, scope, update_tombstones
from habitd.store.errors import Conflict, NotFound, Unavailable
from habitd.store.events import Erased, Noted
from habitd.store.experience import input_key, memory_seq
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader

DAY = 24 * 3600

Seeds = list[tuple[str, int]]
"""The agent and the event of each task or note that is to go."""


@dataclass
class Eraser:
    """One commit decides an erasure. Clearing the files follows, and is pending until logged."""

    folder: Folder
    log: Log
    reader: Reader
    agents: AgentRegistry
    projection: Projection
    intake: Intake
    workers: Workers
    reviewer: Reviewer
    scheduler: Scheduler
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _cleared: list[Erased] = field(default_factory=list)

    async def forget(self, agent: str | None, asked: ForgetIn) -> dict[str, JsonValue]:
        """Describes what would be erased, and erases it if that is confirmed."""
        names = self._names(agent)
        seeds = self._find(names, asked)
        seeds += self._copies(names, seeds)
        scopes = await (self.erase(seeds) if asked.confirm else self.plan(seeds))
        described: JsonValue = {one.agent: one.describe() for one in scopes}
        return {"erased": asked.confirm and bool(scopes), "agents": described}

    async def plan(self, seeds: Seeds, *, quotes: bool = True) -> list[Scope]:
        places: dict[str, set[int]] = {}
        for agent, seq in seeds:
            places.setdefault(agent, set()).add(seq)
        return [
            await asyncio.to_thread(
                scope, self.folder, agent, seqs, self._vocabulary(agent), quotes=quotes
            )
            for agent, seqs in sorted(places.items())
        ]

    async def erase(self, seeds: Seeds, *, quotes: bool = True) -> list[Scope]:
        async with self._lock:
            seeds = [(agent, seq) for agent, seq in seeds if self.reader.holder(seq)]  # still there
            planned = await self.plan(seeds, quotes=quotes)
            erased_tasks = {(one.agent, id) for one in planned for id in one.tasks | one.invented}
            if planned:
                with self.intake.withholding(erased_tasks):
                    async with self._paused({one.agent for one in planned}):
                        await self.log.append()
                        # Again, as more may have come of them meanwhile.
                        planned = await self.plan(seeds, quotes=quotes)
                        await self.log.append(*(fact for one in planned for fact in one.facts()))
                        await self._clear_files()
        try:
            await self.finish()
        except Unavailable as error:
            raise Unavailable(f"the erasure is logged, and will be finished: {error}") from None
        return planned

    async def finish(self) -> None:
        async with self._lock:
            if pending := self.reader.unpurged():
                await self._catch_up(pending)
                await self.log.purge(pending)

    async def recover(self) -> None:
        """Clears the files of an erasure that a crash cut short. Call it before memory loads."""
        if pending := self.reader.unpurged():
            await self._catch_up(pending)

    async def expire(self, retention: Retention) -> list[Scope]:
        """Erases old tasks. A younger answer that quotes one expires in its own time."""
        before = time.time() - retention.days * DAY
        old = self.reader.older_than(before, graded=not retention.keep_graded)
        return await self.erase(old, quotes=False)

    def _names(self, agent: str | None) -> list[str]:
        """The agents to search. The log may also hold some that the config no longer has."""
        names = [name for name in self.reader.agents() if agent in (None, name)]
        if agent is not None and not names:
            self.agents[agent]  # raises if it is misspelt
        return names

    def _copies(self, names: list[str], seeds: Seeds) -> Seeds:
        """The imported notes that came from these tasks. They name no task, only its input."""
        keys = {task.key for _, seq in seeds for task in self.reader.tasks_at([seq])}
        return [
            (name, seq)
            for name in names
            for seq, note in self.reader.notes_since(name, 0)
            if isinstance(note, Noted)
            and not note.task
            and note.input
            and input_key(note.input) in keys
        ]

    def _find(self, names: list[str], asked: ForgetIn) -> Seeds:
        if asked.subject:
            return [found for found in self.reader.of_subject(asked.subject) if found[0] in names]
        if asked.id:
            tasks = filter(None, (self.reader.task(name, asked.id) for name in names))
            seeds = [(task.agent, task.seq) for task in tasks]
        else:
            owner = self.reader.holder(seq := memory_seq(asked.memory or ""))
            seeds = [(owner, seq)] if owner and owner in names else []
        if not seeds:
            what = f"task {shorten(asked.id)}" if asked.id else f"memory {shorten(asked.memory)}"
            raise NotFound(f"there is no {what}")
        if seeds[1:]:
            raise Conflict(f"{' and '.join(name for name, _ in seeds)} each have that id: name one")
        return seeds

    async def _catch_up(self, pending: list[Erased]) -> None:
        if pending != self._cleared:
            async with self._paused({one.agent for one in pending}):
                await self._clear_files()

    async def _clear_files(self) -> None:
        pending = self.reader.unpurged()
        names = {one.agent for one in pending}
        # Together: each memory then shuts out its readers at once, and queues behind the erasure.
        loads = [self.agents[name].memory.load(self.projection) for name in names & {*self.agents}]
        await asyncio.gather(self.projection.erase(pending), *loads)
        for name in names:
            shutil.rmtree(self.folder.transit / name, ignore_errors=True)
            adapters.keep_only(self.folder, name, self.reader.cycles.adapters(name))
        await asyncio.to_thread(update_tombstones, self.folder)
        self._cleared = pending

    @asynccontextmanager
    async def _paused(self, agents: Collection[str]) -> AsyncIterator[None]:
        """Stops all work on these agents. Their tasks still arrive, and other agents go on."""
        reloaded = {*agents, *(one.agent for one in self.reader.unpurged())}
        async with self.scheduler.held(agents), self.reviewer.lock, self.workers.paused(reloaded):
            yield

    def _vocabulary(self, name: str) -> str:
        agent = self.agents.get(name)
        return f"{agent.prompter.system} {agent.format.menu()}" if agent else ""
