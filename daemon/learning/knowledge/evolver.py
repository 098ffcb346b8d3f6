"""Knowledge rounds on what is in service, within a budget."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.judge import Mentor
from habitd.daemon.config.job import Progress
from habitd.daemon.config.schema import Config
from habitd.daemon.evaluation.evaluator import Deployment
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.learning.knowledge import archive
from habitd.daemon.learning.knowledge.optimisers import LocalOptimiser, MentorOptimiser
from habitd.daemon.learning.knowledge.rounds import Rounds
from habitd.daemon.models.base import Policy
from habitd.daemon.models.runtime import Runtime
from habitd.store.events import EvolutionRan, Evolved, Revised
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader


@dataclass(frozen=True)
class EvolutionRun:
    """What rounds need, for as long as they go on."""

    suite: EvalSuite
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
        await agent.memory.current()
        return figures | {"version": len(agent.memory.versions.history)}

    async def measure(self, agent: Agent, report: Callable[[Progress], None]) -> list[str]:
        """If that is still owed to the adapter in service. Returns what is archived for it."""
        await agent.memory.current()
        adapter = agent.adapters.serving().adapter
        if not adapter or adapter not in agent.memory.versions.unmeasured:
            return []
        async with EvalSuite.open(
            agent, self.config, self.folder, self.runtime.background
        ) as suite:
            revised = await archive.measure(
                suite.evaluator,
                adapter,
                lambda done: report(Progress(stage="measuring knowledge", done=done)),
            )
        await self.log.append(revised)
        return list(revised.archived or ())

    @asynccontextmanager
    async def workshop(
        self, agent: Agent, policy: Policy, weights: str, earlier: Sequence[Evolved]
    ) -> AsyncIterator[EvolutionRun]:
        mentor = Mentor(self.config.mentor) if self.config.mentor else None
        optimiser = MentorOptimiser(agent, mentor) if mentor else LocalOptimiser(agent, self.reader)
        rng = random.Random(self.config.train.seed + len(earlier))
        async with EvalSuite.open(agent, self.config, self.folder, policy) as suite:
            rounds = self.method(suite, optimiser, self.log, weights, earlier, rng)
            yield EvolutionRun(suite, rounds, mentor)

    async def _evolve(
        self, agent: Agent, seconds: float, report: Callable[[Progress], None]
    ) -> dict[str, Any]:
        adapter, clock = agent.adapters.serving().adapter, asyncio.get_running_loop().time
        weights, start, done = adapter or agent.adapters.base, clock(), list[Evolved]()
        earlier = self.reader.cycles.rounds(agent.name, weights)
        async with self.workshop(agent, self.runtime.background, weights, earlier) as workshop:
            if not workshop.suite.held_out:
                reason = "no verified task is held out yet, so no update could be validated"
                return workshop.describe(done) | {"reason": reason}
            reason = "the time is up"
            report(Progress(stage="evolving"))
            with suppress(TimeoutError):
                async with self.runtime.pauser.timeout(seconds):
                    while round := await workshop.rounds.next(await _served(agent, adapter)):
                        done.append(round)
                        workshop.rounds.take_in(round)
                        await self.log.append(round, *_version(round, adapter))
                        report(Progress(stage="evolving", done=min((clock() - start) / seconds, 1)))
                    reason = "every verified task has been reflected on with these weights"
            return workshop.describe(done) | {"reason": reason}


async def _served(agent: Agent, adapter: str | None) -> Deployment:
    await agent.memory.current()
    return Deployment.of(agent, adapter)


def _version(round: Evolved, adapter: str | None) -> list[Revised]:
    revised = Revised(agent=round.agent, cause="round", adapter=adapter, adopted=round.adopted)
    return [revised] if round.adopted else []
