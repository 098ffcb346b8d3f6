"""From a job to a candidate adapter, with knowledge evolving beside it if the agent has that."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from habitd.daemon.agent.job import Job, Progress, Stage
from habitd.daemon.brake import Brake
from habitd.daemon.knowledge.loop import Evolver
from habitd.daemon.knowledge.stages import Stager
from habitd.daemon.roster import Agent
from habitd.daemon.slow import parts
from habitd.daemon.upkeep import running
from habitd.store.events import Staged, Trained

Report = Callable[[Progress], None]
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
        logged = self.evolver.reader.stages(agent.name)
        stages = [one for one in logged if one.copy_id == self._copy_id(agent)]
        whole = stages and agent.shelf.is_whole(stages[-1].checkpoint, stages[-1].sha256)
        return stages if whole else []

    async def serve(
        self, agent: Agent, job: Job, saw: int, share: float, report: Report
    ) -> Trained:
        adapter, folder = f"v{len(agent.shelf.all()) + 1}", self.evolver.folder.jobs
        if stages := self.interrupted(agent):
            resumed = {"checkpoint": agent.shelf.home(stages[-1].checkpoint)}
            job = job.model_copy(update=resumed | {"done": stages[-1].done})
        shutil.rmtree(folder, ignore_errors=True)  # left by a crash
        folder.mkdir()
        try:
            async with self._stager(agent, job, stages) as stager:
                brake, staging = self.evolver.runtime.brake, stager.begin if stager else None
                figures = await self.trainer(job, folder, report, brake, staging)
            sha256 = await asyncio.to_thread(agent.shelf.install, adapter, folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # it holds the owner's text

        figures |= {"knowledge": stager.describe()} if stager else {}
        tasks, notes = job.lineage
        for stage in stages:
            tasks, notes = tasks.union(stage.tasks), notes.union(stage.notes)
        parent = job.parent.name if job.parent else None
        evolved = (
            stager.knowledge.adopted - agent.bank.versions.of(parent).adopted if stager else ()
        )
        return Trained(
            agent=agent.name,
            adapter=adapter,
            sha256=sha256,
            base=agent.shelf.base,
            parent=parent,
            tasks=tuple(sorted(tasks)),
            notes=tuple(id for id in agent.bank.catalogue.notes if id in notes),
            evolved=tuple(sorted(evolved)),
            saw=saw,
            held_out_below=share,
            report=figures | {"parts": parts.account(job, figures, self.evolver.reader)},
        )

    @asynccontextmanager
    async def _stager(
        self, agent: Agent, job: Job, stages: list[Staged]
    ) -> AsyncIterator[Stager | None]:
        evolver, copy_id, stager = self.evolver, self._copy_id(agent), None
        runtime, beside = evolver.runtime, job.spec.evolve.schedule == "asynchronous"
        async with AsyncExitStack() as stack:
            if job.staged:
                rounds = evolver.reader.rounds(agent.name, copy_id)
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
        return f"{weights} after {self.evolver.reader.last_cycle(agent.name)}"
