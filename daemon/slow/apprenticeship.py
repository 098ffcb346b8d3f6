"""From a job to a candidate adapter, with knowledge evolving beside it if the agent has that."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from habitd.daemon.agent.job import Job, Report, Stage
from habitd.daemon.brake import Brake
from habitd.daemon.knowledge.loop import Evolver
from habitd.daemon.knowledge.stages import Stager
from habitd.daemon.roster import Agent
from habitd.daemon.slow import parts
from habitd.daemon.slow.candidates import learnt, shelve, workroom
from habitd.daemon.upkeep import running
from habitd.store.events import Lineage, Staged, Trained

Staging = Callable[[float, Path], Awaitable[Stage]]
Trainer = Callable[[Job, Path, Report, Brake, Staging | None], Awaitable[dict[str, JsonValue]]]


@dataclass(frozen=True)
class Apprenticeship:
    trainer: Trainer
    evolver: Evolver

    def interrupted(self, agent: Agent) -> list[Staged]:
        """The stages of a cycle that can go on: from the same weights, with a whole checkpoint."""
        if agent.prompter.spec.evolve.schedule == "off":
            return []
        logged = self.evolver.reader.cycles.stages(agent.name)
        stages = [one for one in logged if one.copy_id == self._copy_id(agent)]
        whole = stages and agent.shelf.is_whole(stages[-1].checkpoint, stages[-1].sha256)
        return stages if whole else []

    async def serve(self, agent: Agent, job: Job, lineage: Lineage, report: Report) -> Trained:
        if stages := self.interrupted(agent):
            resumed = {"checkpoint": agent.shelf.home(stages[-1].checkpoint)}
            job = job.model_copy(update=resumed | {"done": stages[-1].done})
        runtime, evolved = self.evolver.runtime, frozenset[str]()
        with workroom(self.evolver.folder) as folder:
            async with self._stager(agent, job, stages) as stager:
                staging = stager.begin if stager else None
                figures = await self.trainer(job, folder, report, runtime.brake, staging)
            if stager:
                figures |= {"knowledge": stager.describe()}
                evolved = stager.knowledge.adopted - agent.bank.versions.of(lineage.parent).adopted
            figures |= {"parts": parts.account(job, figures, self.evolver.reader)}
            candidate = await shelve(agent, runtime.embedder, folder, lineage, figures, report)

        tasks, notes = job.lineage
        for stage in stages:
            tasks, notes = tasks.union(stage.tasks), notes.union(stage.notes)
        return candidate.model_copy(
            update=learnt(agent, tasks, notes) | {"evolved": tuple(sorted(evolved))}
        )

    @asynccontextmanager
    async def _stager(
        self, agent: Agent, job: Job, stages: list[Staged]
    ) -> AsyncIterator[Stager | None]:
        evolver, copy_id, stager = self.evolver, self._copy_id(agent), None
        runtime, beside = evolver.runtime, job.spec.evolve.schedule == "asynchronous"
        async with AsyncExitStack() as stack:
            if job.staged:
                rounds = evolver.reader.cycles.rounds(agent.name, copy_id)
                policy = runtime.beside_trainer if beside else runtime.background
                restart = stages[-1].restarted_at if stages else None
                opening = evolver.workshop(agent, policy, copy_id, rounds[restart:])
                workshop = await stack.enter_async_context(opening)
                stager = Stager(workshop, job, evolver.log, runtime.brake, copy_id, rounds, stages)
            if stager and beside:
                await stack.enter_async_context(running(stager.keep_evolving()))
            yield stager

    def _copy_id(self, agent: Agent) -> str:
        """The same until a cycle ends without an error, or other weights come into service."""
        weights = agent.shelf.serving().adapter or agent.shelf.base
        return f"{weights} after {self.evolver.reader.cycles.last_cycle(agent.name)}"
