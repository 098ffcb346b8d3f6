"""Knowledge rounds on what is in service, within a budget."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from habitd.daemon.agent.job import Progress
from habitd.daemon.agent.policy import Policy
from habitd.daemon.agent.practice.mentor import Mentor
from habitd.daemon.config import Config
from habitd.daemon.gate.papers import Papers
from habitd.daemon.gate.trials import Contender
from habitd.daemon.knowledge import archive
from habitd.daemon.knowledge.optimisers import LocalOptimiser, MentorOptimiser
from habitd.daemon.knowledge.rounds import Rounds
from habitd.daemon.roster import Agent
from habitd.daemon.runtime import Runtime
from habitd.store.events import EvolutionRan, Evolved, Revised
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader


@dataclass(frozen=True)
class Workshop:
    """What rounds need, for as long as they go on."""

    papers: Papers
    rounds: Rounds
    mentor: Mentor | None

    def describe(self, done: Sequence[Evolved]) -> dict[str, Any]:
        return {
            "rounds": len(done),
            "candidates": sum(round.candidates for round in done),
            "adopted": [id for round in done for id in round.adopted],
            "waiting": sorted(self.rounds.waiting),
            "updates": [
                round.update.model_dump() | {"adopted": bool(round.adopted)}
                for round in done
                if round.update
            ],
            **({"mentor": self.mentor.describe()} if self.mentor else {}),
        }


@dataclass(frozen=True)
class Evolver:
    config: Config
    folder: Folder
    runtime: Runtime
    log: Log
    reader: Reader
    method: type[Rounds] = Rounds

    async def run(
        self, agent: Agent, seconds: float, report: Callable[[Progress], None]
    ) -> dict[str, Any]:
        """Each round is logged as it ends, so an interruption loses one at most."""
        try:
            await self.measure(agent, report)
            figures = await self._evolve(agent, seconds, report)
        except Exception as error:
            await self.log.append(EvolutionRan(agent=agent.name, error=str(error) or repr(error)))
            raise
        await self.log.append(EvolutionRan(agent=agent.name))
        await agent.bank.current()
        return figures | {"version": len(agent.bank.versions.history)}

    async def measure(self, agent: Agent, report: Callable[[Progress], None]) -> list[str]:
        """If that is still owed to the adapter in service. Returns what is archived for it."""
        await agent.bank.current()
        adapter = agent.shelf.serving().adapter
        if not adapter or adapter not in agent.bank.versions.unmeasured:
            return []
        async with Papers.open(agent, self.config, self.folder, self.runtime.background) as papers:
            revised = await archive.measure(
                papers.trials,
                adapter,
                lambda done: report(Progress(stage="measuring knowledge", done=done)),
            )
        await self.log.append(revised)
        return list(revised.archived or ())

    @asynccontextmanager
    async def workshop(
        self, agent: Agent, policy: Policy, weights: str, earlier: Sequence[Evolved]
    ) -> AsyncIterator[Workshop]:
        mentor = Mentor(self.config.mentor) if self.config.mentor else None
        optimiser = MentorOptimiser(agent, mentor) if mentor else LocalOptimiser(agent, self.reader)
        rng = random.Random(self.config.train.seed + len(earlier))
        async with Papers.open(agent, self.config, self.folder, policy) as papers:
            rounds = self.method(papers, optimiser, self.log, weights, earlier, rng)
            yield Workshop(papers, rounds, mentor)

    async def _evolve(
        self, agent: Agent, seconds: float, report: Callable[[Progress], None]
    ) -> dict[str, Any]:
        adapter, clock = agent.shelf.serving().adapter, asyncio.get_running_loop().time
        weights, start, done = adapter or agent.shelf.base, clock(), list[Evolved]()
        earlier = self.reader.cycles.rounds(agent.name, weights)
        async with self.workshop(agent, self.runtime.background, weights, earlier) as workshop:
            if not workshop.papers.held_out:
                reason = "no verified task is held out yet, so no update could be validated"
                return workshop.describe(done) | {"reason": reason}
            reason = "the time is up"
            report(Progress(stage="evolving"))
            with suppress(TimeoutError):
                async with self.runtime.brake.timeout(seconds):
                    while round := await workshop.rounds.next(await _served(agent, adapter)):
                        done.append(round)
                        workshop.rounds.take_in(round)
                        await self.log.append(round, *_version(round, adapter))
                        report(Progress(stage="evolving", done=min((clock() - start) / seconds, 1)))
                    reason = "every verified task has been reflected on with these weights"
            return workshop.describe(done) | {"reason": reason}


async def _served(agent: Agent, adapter: str | None) -> Contender:
    await agent.bank.current()
    return Contender.of(agent, adapter)


def _version(round: Evolved, adapter: str | None) -> list[Revised]:
    revised = Revised(agent=round.agent, cause="round", adapter=adapter, adopted=round.adopted)
    return [revised] if round.adopted else []
