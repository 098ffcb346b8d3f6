"""Erasing tasks and notes from a running core, with all that came of them."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from pydantic import JsonValue

from habitd.daemon.agent.forms.form import shorten
from habitd.daemon.config import Retention
from habitd.daemon.fast.intake import Intake
from habitd.daemon.fast.loop import FastLoop
from habitd.daemon.memory.projection import Projection
from habitd.daemon.payloads import ForgetIn
from habitd.daemon.review.loop import Reviewer
from habitd.daemon.roster import Roster
from habitd.daemon.slow.loop import SlowLoop
from habitd.store import adapters
from habitd.store.erasure import Scope, scope
from habitd.store.errors import Conflict, NotFound, Unavailable
from habitd.store.events import Erased
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader

DAY = 24 * 3600

Seeds = Iterable[tuple[str, int]]
"""The agent and the event of each task or note that is to go."""


@dataclass
class Eraser:
    """One commit decides an erasure. Clearing the files follows it, and is owed until logged."""

    folder: Folder
    log: Log
    reader: Reader
    agents: Roster
    projection: Projection
    intake: Intake
    fast: FastLoop
    reviewer: Reviewer
    slow: SlowLoop
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    _swept: list[Erased] = field(default_factory=list)

    async def forget(self, agent: str | None, asked: ForgetIn) -> dict[str, JsonValue]:
        """Unless it is confirmed, this only says what would go."""
        scopes = await (self.erase if asked.confirm else self.plan)(self._find(agent, asked))
        described: JsonValue = {one.agent: one.describe() for one in scopes}
        return {"erased": asked.confirm and bool(scopes), "agents": described}

    async def plan(self, seeds: Seeds) -> list[Scope]:
        places: dict[str, set[int]] = {}
        for agent, seq in seeds:
            places.setdefault(agent, set()).add(seq)
        return [
            await asyncio.to_thread(scope, self.folder, agent, seqs, self._vocabulary(agent))
            for agent, seqs in sorted(places.items())
        ]

    async def erase(self, seeds: Seeds) -> list[Scope]:
        async with self._turn:
            planned = [one for one in await self.plan(seeds) if one.events]
            doomed = {(one.agent, id) for one in planned for id in one.tasks | one.invented}
            if planned:
                with self.intake.withholding(doomed):
                    async with self._standstill({one.agent for one in planned}):
                        await self.log.append()
                        # Again, as more may have come of them meanwhile.
                        planned = await self.plan((p.agent, s) for p in planned for s in p.seeds)
                        await self.log.append(*(fact for one in planned for fact in one.facts()))
                        await self._sweep()
        try:
            await self.finish()
        except Unavailable as error:
            raise Unavailable(f"the erasure is logged, and will be finished: {error}") from None
        return planned

    async def finish(self) -> None:
        async with self._turn:
            if owed := self.reader.unpurged():
                await self._catch_up(owed)
                await self.log.purge(owed)

    async def recover(self) -> None:
        """Before memory is loaded from files that a crash left unswept."""
        if owed := self.reader.unpurged():
            await self._catch_up(owed)

    async def expire(self, retention: Retention) -> list[Scope]:
        before = time.time() - retention.days * DAY
        return await self.erase(self.reader.older_than(before, graded=not retention.keep_graded))

    def _find(self, agent: str | None, asked: ForgetIn) -> Seeds:
        """The log may also hold agents that the config no longer has."""
        names = [name for name in self.reader.agents() if agent in (None, name)]
        if agent is not None and not names:
            self.agents[agent]  # raises if it is misspelt
        if asked.subject:
            return [found for found in self.reader.of_subject(asked.subject) if found[0] in names]
        if asked.id:
            seeds = [
                (name, task.seq) for name in names if (task := self.reader.task(name, asked.id))
            ]
        else:
            number = re.fullmatch(r"m([1-9][0-9]{0,17})", asked.memory or "")
            owner = number and self.reader.holder(int(number[1]))
            seeds = [(owner, int(number[1]))] if number and owner and owner in names else []
        if not seeds:
            what = f"task {shorten(asked.id)}" if asked.id else f"memory {shorten(asked.memory)}"
            raise NotFound(f"{agent or 'the log'} has no {what}")
        if seeds[1:]:
            raise Conflict(f"{' and '.join(name for name, _ in seeds)} each have that id: name one")
        return seeds

    async def _catch_up(self, owed: list[Erased]) -> None:
        if owed != self._swept:
            async with self._standstill({one.agent for one in owed}):
                await self._sweep()

    async def _sweep(self) -> None:
        owed = self.reader.unpurged()
        names = {one.agent for one in owed}
        # Together: each bank then shuts out its readers at once, and queues behind the erasure.
        loads = [self.agents[name].bank.load(self.projection) for name in names & {*self.agents}]
        await asyncio.gather(self.projection.erase(owed), *loads)
        for name in names:
            adapters.keep_only(self.folder, name, self.reader.adapters(name))
        self._swept = owed

    @asynccontextmanager
    async def _standstill(self, agents: Collection[str]) -> AsyncIterator[None]:
        """Tasks still arrive. The fast loop stops last, since its brake would hold the others."""
        async with self.slow.held(agents), self.reviewer.turn, self.fast.turn:
            yield

    def _vocabulary(self, name: str) -> str:
        agent = self.agents.get(name)
        return f"{agent.prompter.system} {agent.form.menu()}" if agent else ""
