"""The slow loop's jobs, and which of them is due for an agent."""

import math
import random
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from habitd.daemon.agent.agent import Agent
from habitd.daemon.config.job import OnProgress, stage
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.evaluation.calibration import (
    FEWEST_HELD_OUT,
    calibration_is_due,
    fit_confidence,
    fit_thresholds,
    takes_shortcuts,
)
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.evaluation.live_tasks import Untested
from habitd.daemon.learning import coevolution
from habitd.daemon.learning.cross_validation import Scores, score_look_up, score_until
from habitd.daemon.learning.cycle import Cycle
from habitd.daemon.learning.encoder_cycle import EncoderCycle
from habitd.daemon.learning.job_export import export_job, import_job
from habitd.daemon.learning.knowledge.archive import archive_absorbed
from habitd.daemon.learning.knowledge.evolver import evolve
from habitd.daemon.learning.practice.generator import generate_tasks
from habitd.daemon.learning.promotion import Promotion
from habitd.daemon.learning.results import (
    ArchiveResult,
    CalibrationResult,
    CycleResult,
    EvolutionResult,
    ExportResult,
    JobResult,
    PracticeResult,
    QuickStartResult,
)
from habitd.daemon.learning.services import Services
from habitd.store.errors import HabitError
from habitd.store.events import Trained
from habitd.store.reader import Reader

RETEST_AFTER, LOOK_SECONDS = 10, 120  # new tasks after which an open test goes on, and for how long
QUICK_SECONDS = 110  # for a quick start's training, or else for its scoring
FOLDS, ENOUGH_HELD_OUT = 4, 100  # with that many, the held-out tasks are score enough
MOST_SCORED = 200  # tasks that a quick start leaves out one by one, if it has no encoder
GENERATING = 1 / 3  # the most of a practice's minutes that inventing tasks takes


class Job(Protocol):
    async def run(self, services: Services, agent: Agent, report: OnProgress) -> JobResult: ...


@dataclass(frozen=True)
class TrainJob:
    minutes: float | None = None
    quick: bool = False

    async def run(self, services: Services, agent: Agent, report: OnProgress) -> CycleResult:
        return await Cycle(services, agent, report).run(self.minutes, quick=self.quick)


class QuickStartJob:
    """Trains the encoder, and scores examples by what was learnt without it."""

    async def run(self, services: Services, agent: Agent, report: OnProgress) -> QuickStartResult:
        await services.reviewer.try_to_catch_up()
        start, index = time.monotonic(), await agent.memory.current()
        cycle = await EncoderCycle.of(services, agent, report)
        folds = FOLDS if len(cycle.evaluator.tasks) < ENOUGH_HELD_OUT else 0
        encoder = await cycle.run(QUICK_SECONDS, services.log.head.seq, folds)
        served, tasks, scores = await agent.in_service(), cycle.evaluator.tasks, Scores()
        if served.encoder:  # which knows the other tasks by heart
            scores += cycle.cross_validated if encoder and encoder.promoted else ()
        else:
            pages = index.trainable(cycle.evaluator.share, MOST_SCORED, random.Random(0))
            tasks = [*tasks, *(task for page in pages for task in page if not task.invention)]
        by_folds = len(scores)
        seconds, progress = QUICK_SECONDS + start - time.monotonic(), stage(report, "scoring")
        scores += await score_until(cycle.evaluator, served, tasks, max(seconds, 20), progress)
        looked_up = await score_look_up(cycle.evaluator, [task for task, _ in scores])
        return QuickStartResult(
            cycle=CycleResult(reason="a quick start trains none", encoder=encoder),
            scores={"served": [s for _, s in scores], "neighbour": [s for _, s in looked_up]},
            by_folds=by_folds,
        )


@dataclass(frozen=True)
class GateJob:
    candidate: Trained
    seconds: float = math.inf

    async def run(self, services: Services, agent: Agent, report: OnProgress) -> CycleResult:
        deadline = services.runtime.pauser.deadline(self.seconds)
        return await Promotion(services, agent, report, deadline).run(self.candidate)


@dataclass(frozen=True)
class PractiseJob:
    minutes: float | None = None
    train: bool = True

    async def run(self, services: Services, agent: Agent, report: OnProgress) -> PracticeResult:
        budget, start = self.minutes or agent.spec.practising.minutes, time.monotonic()
        seconds = 60 * budget * (GENERATING if self.train else 1)
        tasks = await generate_tasks(services, agent, seconds, report)
        await services.reviewer.try_to_catch_up()
        cycle = CycleResult(reason="training was not asked for")
        if self.train:
            left = max(budget - (time.monotonic() - start) / 60, budget * GENERATING)
            cycle = await TrainJob(left).run(services, agent, report)
        return PracticeResult(tasks=tasks, cycle=cycle)


@dataclass(frozen=True)
class EvolveJob:
    minutes: float | None = None

    async def run(self, services: Services, agent: Agent, report: OnProgress) -> EvolutionResult:
        await services.reviewer.try_to_catch_up()
        seconds = 60 * (self.minutes or agent.spec.evolve.minutes)
        return await evolve(services, agent, seconds, report)


class CalibrateJob:
    async def run(self, services: Services, agent: Agent, report: OnProgress) -> CalibrationResult:
        evaluator = Evaluator(agent, await agent.memory.current(), services.runtime.background)
        if agent.adapters.serving().adapter and not (await agent.in_service()).confidence:
            await EncoderCycle(services, evaluator, report).refit()
        served = await agent.in_service()
        if served.adapter and not served.thresholds and takes_shortcuts(agent, evaluator.tasks):
            await services.log.append(await fit_thresholds(evaluator, served, 0, report))
        if not (fitted := await fit_confidence(evaluator, report)):
            raise HabitError(
                f"calibration needs {FEWEST_HELD_OUT} held-out tasks, and {agent.name} has "
                f"{len(evaluator.tasks)}: about one in seven verified answers is"
            )
        await services.log.append(fitted)
        return CalibrationResult(held_out=fitted.held_out)


class ArchiveJob:
    async def run(self, services: Services, agent: Agent, report: OnProgress) -> ArchiveResult:
        return ArchiveResult(archived=await archive_absorbed(services, agent, report))


@dataclass(frozen=True)
class ExportJob:
    folder: Path
    minutes: float | None = None

    async def run(self, services: Services, agent: Agent, report: OnProgress) -> ExportResult:
        return await export_job(Cycle(services, agent, report), self.minutes, self.folder)


@dataclass(frozen=True)
class ImportJob:
    folder: Path

    async def run(self, services: Services, agent: Agent, report: OnProgress) -> CycleResult:
        return await import_job(Cycle(services, agent, report), self.folder)


async def unfinished(reader: Reader, agent: Agent) -> Job | None:
    """The job that takes up an interrupted cycle, or brings a measurement up to date."""
    if gate := await pending_gate(reader, agent):
        return gate
    if coevolution.interrupted(reader, agent):
        return TrainJob()
    if agent.adapters.serving().adapter in agent.memory.versions.unmeasured:
        return ArchiveJob()
    return CalibrateJob() if await calibration_is_due(agent) else None


async def pending_gate(reader: Reader, agent: Agent) -> GateJob | None:
    """The gate for a candidate that was never judged, or for an open test with new tasks."""
    adapters, serving = agent.adapters.all(), agent.adapters.serving().adapter
    shadowing = agent.adapters.shadowing()
    for adapter in reversed(adapters):
        trained, verdict = adapter.trained, adapter.verdict
        if adapter is adapters[-1] and adapter.state == "candidate":
            current = trained.parent == serving or TrainingReport.of(trained).job
            if current and trained.base == agent.adapters.base:
                return GateJob(trained)
        on_probation = adapter.id == serving and verdict and verdict.provisional
        if verdict and (on_probation or adapter.id == shadowing):
            held_out = (await agent.memory.current()).held_out()
            fitting = [task for task in held_out if agent.prompter.fits(task.input)]
            cut_off = verdict.open_test and verdict.tested < verdict.held_out
            if cut_off or len(await Untested.of(reader, agent, adapter, fitting)) >= RETEST_AFTER:
                return GateJob(trained, LOOK_SECONDS)
    return None


def for_idle_time(reader: Reader, agent: Agent, now: float) -> Job | None:
    """Practice or evolution, if one is due. Only an agent with a `practice` table practises."""
    spec, last = agent.spec, reader.cycles.last_run
    if spec.practice and 0 < spec.practice.every_hours * 3600 <= now - last(agent.name, "practice"):
        return PractiseJob()
    if 0 < spec.evolves_every_hours * 3600 <= now - last(agent.name, "evolution"):
        return EvolveJob()
    return None
