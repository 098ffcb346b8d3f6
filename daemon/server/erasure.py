"""Erasing tasks and notes from a running core, with all that came of them."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import structlog
from pydantic import JsonValue

from habitd.daemon.agent.agent import AgentRegistry
from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.config.job import Progress
from habitd.daemon.config.schema import Retention
from habitd.daemon.learning.reflection.reviewer import Reviewer
from habitd.daemon.learning.scheduler import Scheduler
from habitd.daemon.memory.projection import Projection
from habitd.daemon.tasks import curation
from habitd.daemon.tasks.intake import Intake
from habitd.daemon.tasks.worker import Workers
from habitd.daemon.text import shorten
from habitd.store import adapters
from habitd.store import seeds as find
from habitd.store.erasure import Scope, Search, update_tombstones
from habitd.store.errors import Conflict, HabitError, NotFound, Unavailable
from habitd.store.events import Erased, MemoryEdited
from habitd.store.experience import memory_seq
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.notes import Note
from habitd.store.reader import Reader
from habitd.store.rules import described
from habitd.store.seeds import Seeds

logger = structlog.get_logger()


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
    problem: str | None = None
    _stage: str | None = None
    _searches: list[Search] = field(default_factory=list)
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _cleared: list[Erased] = field(default_factory=list)

    async def forget(self, agent: str | None, asked: ForgetIn) -> dict[str, JsonValue]:
        """Describes what would be erased, and erases it if that is confirmed."""
        names = self._names(agent)
        seeds = await self._find(names, asked)
        copies = await asyncio.to_thread(find.copies, self.folder, seeds)
        seeds += [one for one in copies if one[0] in names]
        if asked.keep:
            notes = await self._rules(seeds, quotes=True)
            if stray := {*asked.keep} - {note.id for note in notes}:
                raise NotFound(f"{shorten(min(stray))} is no rule that this would erase")
            if asked.confirm:
                await self._keep([note for note in notes if note.id in asked.keep])
        return await self._describe(seeds, asked.keep, confirm=asked.confirm)

    async def forget_expired(self, retention: Retention, *, confirm: bool) -> dict[str, JsonValue]:
        """As `forget`, for all that is past its retention, however much that is."""
        if not retention.days:
            raise HabitError("nothing expires, as the config sets no `retention.days`")
        plan = await self.forget_events((await self._expired(retention)).seeds, confirm=confirm)
        self.problem = None if confirm else self.problem
        return plan

    async def forget_events(self, seeds: Seeds, *, confirm: bool) -> dict[str, JsonValue]:
        """As `forget`, for events that are of no use: rules stay, and an answer may quote them."""
        notes = await self._rules(seeds, quotes=False)
        await self._keep(notes if confirm else [])
        return await self._describe(seeds, [n.id for n in notes], confirm=confirm, quotes=False)

    @asynccontextmanager
    async def excluded(self, agents: Collection[str]) -> AsyncIterator[None]:
        """Finishes any erasure, and then keeps erasures and all work on these agents waiting."""
        await self.finish()
        async with self._lock, self._paused(agents):
            yield

    def progress(self) -> Progress | None:
        """Of the erasure or plan that is under way."""
        if searches := self._searches:
            done = sum(one.done for one in searches) / len(searches)
            return Progress(stage="Searching the log", done=done)
        return Progress(stage=self._stage, done=0) if self._stage else None

    async def plan(self, seeds: Seeds, *, quotes: bool = True) -> list[Scope]:
        return await self._search(self._searches_for(seeds, quotes=quotes))

    async def erase(self, seeds: Seeds, *, quotes: bool = True) -> list[Scope]:
        """Tasks go on during the search. Only the commit and the new index pause their agents."""
        try:
            async with self._lock:
                held = [(agent, seq) for agent, seq in seeds if self.reader.holder(seq)]
                searches = self._searches_for(held, quotes=quotes)
                if planned := await self._search(searches):
                    self._stage = "Erasing"
                    await self._keep_retired(planned)
                    await self.projection.catch_up()
                    planned = await self._commit(searches, planned)
            self._stage = "Rewriting the log"
            try:
                await self.finish()
            except Unavailable as error:
                raise Unavailable(f"the erasure is logged, and will be finished: {error}") from None
        finally:
            self._stage = None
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
        expired, self.problem = await self._expired(retention), None
        if not expired.large:
            await self._keep(await self._rules(expired.seeds, quotes=False))
            return await self.erase(expired.seeds, quotes=False)
        self.problem = (
            f"retention would erase {len(expired.seeds)} tasks and observations at once, and waits."
            f" If today is {time.strftime('%Y-%m-%d')} and retention.days = {retention.days:g} is"
            " right, confirm with `habitd forget --expired`"
        )
        logger.warning(self.problem)
        return []

    async def _describe(
        self, seeds: Seeds, kept: Collection[str], *, confirm: bool, quotes: bool = True
    ) -> dict[str, JsonValue]:
        live = {note.id: note for note in await self._live_rules() if note.id not in kept}
        scopes = await (self.erase if confirm else self.plan)(seeds, quotes=quotes)
        agents: dict[str, JsonValue] = {
            one.agent: one.describe()
            | {"rules": {id: described(live[id].noted.rules) for id in one.rules if id in live}}
            for one in scopes
        }
        return {"erased": confirm and bool(scopes), "agents": agents}

    async def _live_rules(self) -> list[Note]:
        for agent in self.agents.values():
            await agent.memory.current()
        return [note for one in self.agents.values() for note in one.memory.notes.with_rules()]

    async def _rules(self, seeds: Seeds, *, quotes: bool) -> list[Note]:
        """The rules in force that would go with these tasks."""
        if not (commented := [note for note in await self._live_rules() if note.noted.task]):
            return []
        going = {id for scope in await self.plan(seeds, quotes=quotes) for id in scope.rules}
        return [note for note in commented if note.id in going]

    async def _keep(self, notes: Sequence[Note]) -> None:
        """Logs each rule again, in habitd's own words and with nothing of its task."""
        for note in notes:
            agent, text = self.agents[note.noted.agent], described(note.noted.rules)
            bare = curation.owner_note(agent, text, "tip", None, None, None)
            bare = curation.with_rules(agent, bare, note.noted.rules)
            await self.log.append(bare.model_copy(update={"dated": note.rank}))

    async def _keep_retired(self, scopes: Sequence[Scope]) -> None:
        """A rule must not come back because the one that replaced it is erased."""
        for scope in (one for one in scopes if one.agent in self.agents):
            await (memory := self.agents[scope.agent].memory).current()
            for note in memory.catalogue.with_rules:
                held = memory.catalogue.standing(note.id)
                if (
                    held.state == "retired"
                    and held.since in scope.events
                    and note.seq not in scope.events
                ):
                    about = {"agent": scope.agent, "memory": note.id, "reason": held.reason}
                    await self.log.append(MemoryEdited(**about, action="retire"))

    async def _expired(self, retention: Retention) -> find.Expired:
        return await asyncio.to_thread(
            find.expired, self.folder, retention.days, time.time(), graded=not retention.keep_graded
        )

    def _searches_for(self, seeds: Seeds, *, quotes: bool) -> list[Search]:
        places: dict[str, set[int]] = {}
        for agent, seq in seeds:
            places.setdefault(agent, set()).add(seq)
        return [
            Search(self.folder, agent, seqs, self._vocabulary(agent), quotes=quotes)
            for agent, seqs in sorted(places.items())
        ]

    async def _search(self, searches: list[Search]) -> list[Scope]:
        self._searches = searches
        try:
            return [await asyncio.to_thread(one.scope) for one in searches]
        finally:
            self._searches = []

    async def _commit(self, searches: list[Search], planned: list[Scope]) -> list[Scope]:
        agents = {one.agent for one in planned}
        with self.intake.withholding(withheld := _tasks(planned), agents):
            async with self._paused(agents):
                while True:  # until no more has come of the seeds meanwhile
                    await self.log.append()
                    planned = [await asyncio.to_thread(one.scope) for one in searches]
                    if withheld >= (tasks := _tasks(planned)):
                        break
                    withheld |= tasks
                await self.log.append(*(fact for one in planned for fact in one.facts()))
                for one in planned:
                    logger.info(
                        "erased", agent=one.agent, tasks=len(one.tasks), events=len(one.events)
                    )
                await self._clear_files()
        return planned

    def _names(self, agent: str | None) -> list[str]:
        """The agents to search. The log may also hold some that the config no longer has."""
        names = [name for name in self.reader.agents() if agent in (None, name)]
        if agent is not None and not names:
            self.agents[agent]  # raises if it is misspelt
        return names

    async def _find(self, names: list[str], asked: ForgetIn) -> Seeds:
        if subjects := [asked.subject] if asked.subject else asked.subjects:
            found = await asyncio.to_thread(find.of_subjects, self.folder, subjects)
            return [one for one in found if one[0] in names]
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
        shutil.rmtree(self.folder.prefixes, ignore_errors=True)  # they hold chats' system prompts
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


def _tasks(scopes: list[Scope]) -> set[tuple[str, str]]:
    return {(one.agent, id) for one in scopes for id in one.tasks | one.invented}
