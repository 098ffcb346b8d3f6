"""`habitd evolve`: knowledge rounds on the deployment in service, within a time budget."""

import asyncio
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from habitd.daemon.agent.advisors import Mentor
from habitd.daemon.agent.agent import Agent
from habitd.daemon.config.job import OnProgress, stage
from habitd.daemon.config.report import RoundsReport, UpdateReport
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.learning.knowledge.archive import archive_absorbed
from habitd.daemon.learning.knowledge.optimisers import LocalOptimiser, MentorOptimiser, Optimiser
from habitd.daemon.learning.knowledge.rounds import Rounds
from habitd.daemon.learning.knowledge.rule_optimiser import RuleOptimiser
from habitd.daemon.learning.results import EvolutionResult
from habitd.daemon.learning.services import Services
from habitd.daemon.models.base import Policy
from habitd.store.events import EvolutionRan, Evolved, Revised
from habitd.store.reader import Reader


@dataclass(frozen=True)
class EvolutionRun:
    """Knowledge rounds on one set of weights, with their held-out tasks and their mentor."""

    suite: EvalSuite
    rounds: Rounds
    mentor: Mentor | None

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        services: Services,
        agent: Agent,
        weights: str,
        earlier: Sequence[Evolved],
        policy: Policy | None = None,
        method: type[Rounds] = Rounds,
    ) -> AsyncIterator["EvolutionRun"]:
        """Resumes after the `earlier` rounds on those weights."""
        rng = random.Random(services.config.train.seed + len(earlier))
        async with (
            services.mentors.open(agent.name) as mentor,
            services.suite(agent, policy) as suite,
        ):
            writer = optimiser_for(agent, services.reader, mentor)
            yield cls(suite, method(suite, writer, services.log, weights, earlier, rng), mentor)

    def report(self, done: Sequence[Evolved]) -> RoundsReport:
        report = RoundsReport(
            rounds=len(done),
            candidates=sum(round.candidates for round in done),
            adopted=[id for round in done for id in round.adopted],
            waiting=sorted(self.rounds.waiting),
            updates=[
                UpdateReport(**round.update.model_dump(), adopted=bool(round.adopted))
                for round in done
                if round.update
            ],
        )
        return report.model_copy(update={"mentor": self.mentor.report()}) if self.mentor else report


def optimiser_for(agent: Agent, reader: Reader, mentor: Mentor | None) -> Optimiser:
    """Rules come first where answers have a form. Labels get no other note: the vote decides."""
    local = LocalOptimiser(agent, reader)
    in_words = MentorOptimiser(agent, mentor, local) if mentor else local
    if agent.spec.output in ("text", "sql"):
        return in_words
    return RuleOptimiser(agent, mentor, None if agent.spec.output == "label" else in_words)


async def evolve(
    services: Services,
    agent: Agent,
    seconds: float,
    report: OnProgress,
    method: type[Rounds] = Rounds,
) -> EvolutionResult:
    """Runs rounds for `seconds`. Each is logged, so an interruption loses one at most."""
    try:
        await archive_absorbed(services, agent, report)
        adapter, done = agent.adapters.serving().adapter, list[Evolved]()
        weights = adapter or agent.adapters.base
        earlier = services.reader.cycles.rounds(agent.name, weights)
        async with EvolutionRun.open(services, agent, weights, earlier, method=method) as run:
            reason = "no verified task is held out yet, so no update could be validated"
            if run.suite.held_out:
                reason = await _run_rounds(services, run.rounds, adapter, seconds, report, done)
    except Exception as error:
        await services.log.append(EvolutionRan(agent=agent.name, error=str(error) or repr(error)))
        raise
    await services.log.append(EvolutionRan(agent=agent.name))
    await agent.memory.current()
    version = len(agent.memory.versions.history)
    return EvolutionResult(**run.report(done).model_dump(), reason=reason, version=version)


async def _run_rounds(
    services: Services,
    rounds: Rounds,
    adapter: str | None,
    seconds: float,
    report: OnProgress,
    done: list[Evolved],
) -> str:
    """Appends each round to `done`. Returns why they ended."""
    agent, clock = rounds.agent, asyncio.get_running_loop().time
    start, progress = clock(), stage(report, "evolving")
    with suppress(TimeoutError):
        async with services.runtime.pauser.timeout(seconds):
            while round := await rounds.next(await agent.deployment(adapter)):
                done.append(round)
                rounds.record(round)
                new = Revised(
                    agent=agent.name, cause="round", adapter=adapter, adopted=round.adopted
                )
                await services.log.append(round, *([new] if round.adopted else []))
                progress(min((clock() - start) / seconds, 1))
            return "every verified task has been reflected on with these weights"
    return "the time is up"
