"""One cycle of the slow loop: the encoder, and then the adapter, within the given minutes."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import structlog

from habitd.daemon.agent.agent import Agent
from habitd.daemon.background import NO_DEADLINE, Deadline
from habitd.daemon.config.job import OnProgress, Progress, TrainingJob
from habitd.daemon.config.report import EncoderReport, RetrieverReport, TrainingReport
from habitd.daemon.evaluation.gate import Evidence, GateDecision, decide
from habitd.daemon.learning import coevolution
from habitd.daemon.learning.dataset import TooLittleData, build_job, lineage_of
from habitd.daemon.learning.encoder_cycle import EncoderCycle
from habitd.daemon.learning.estimate import estimate
from habitd.daemon.learning.practice.quests import unsolved
from habitd.daemon.learning.promotion import Promotion
from habitd.daemon.learning.results import CycleResult
from habitd.daemon.learning.services import Services
from habitd.daemon.learning.summary import with_parts
from habitd.daemon.learning.trainer_process import job_folder
from habitd.store.errors import Unavailable
from habitd.store.events import CycleRan, Event, Lineage, Trained

logger = structlog.get_logger()

# What is left for a gate: the smaller of a share of the time, and so many seconds.
GATE_SHARE, GATE_SECONDS, TASK_SECONDS = 0.18, 20, 6  # the last for each held-out task
ENCODER_GATE_SHARE, ENCODER_GATE_SECONDS = 0.4, 120
FEWEST_UNTESTED = 20  # examples, from which it trains though only later tasks can test the result
LEAST_SHARE = 0.3  # of the minutes, which the trainer gets however late it starts


@dataclass(frozen=True)
class Cycle:
    services: Services
    agent: Agent
    report: OnProgress = lambda _: None
    rule: Callable[[Evidence], GateDecision] = decide

    async def run(self, minutes: float | None = None, *, quick: bool = False) -> CycleResult:
        """Runs a whole cycle in so many minutes, or if `quick` only the encoder's part.

        One that is interrupted logs no end, and so stays due.
        """
        clock = self.services.runtime.pauser.clock
        start, result = clock(), await self._run(minutes, quick=quick)
        return result.model_copy(update={"cycle_minutes": round((clock() - start) / 60, 2)})

    async def _run(self, minutes: float | None, *, quick: bool) -> CycleResult:
        budget = 60 * (minutes or self.services.config.train.minutes)
        deadline = self.services.runtime.pauser.deadline(budget)
        agent, log, encoder = self.agent, self.services.log, None
        await self.services.reviewer.try_to_catch_up()
        ran = CycleRan(agent=agent.name, saw=log.head.seq, base=agent.adapters.base)
        try:
            if shortage := self.services.folder.shortage():
                raise Unavailable(f"no training was started: {shortage}")
            share = 1 if quick else self.services.config.train.encoder_share
            encoder = await self._encoder(share * max(deadline.left, budget / 2), ran.saw)
            if quick:  # the adapter stays due
                return _with(encoder, CycleResult(reason="only the encoder was asked for"))
            job, lineage = await self.build(minutes, ran.saw)
            if not minutes and coevolution.interrupted(self.services.reader, agent):
                deadline = NO_DEADLINE  # its stages go on in the minutes that they began with
            else:
                job = await self._within(job, deadline.left, budget)
            candidate = await self.train(job, lineage)
        except TooLittleData as why:
            await self._end(ran)
            return _with(encoder, CycleResult(reason=str(why)))
        except Exception as error:
            await log.append(ran.model_copy(update={"error": str(error) or repr(error)}))
            raise
        await self._end(ran, candidate)
        return _with(encoder, await self.deploy(candidate, deadline))

    async def _encoder(self, seconds: float, saw: int) -> EncoderReport | None:
        """Trains and gates the encoder, both in so many seconds."""
        deadline = self.services.runtime.pauser.deadline(seconds)
        cycle = await EncoderCycle.of(self.services, self.agent, self.report, deadline)
        for_gate = min(ENCODER_GATE_SECONDS, ENCODER_GATE_SHARE * seconds)
        return await cycle.run(seconds - for_gate, saw)

    async def _within(self, job: TrainingJob, left: float, budget: float) -> TrainingJob:
        """The job with the seconds that are left of the budget, less those for the gate."""
        held_out = len((await self.agent.memory.current()).held_out(upstream=True))
        wanted = math.inf if job.setting else GATE_SECONDS + TASK_SECONDS * held_out
        seconds = max(left - min(wanted, GATE_SHARE * budget), LEAST_SHARE * budget)
        recipe = job.recipe.model_copy(update={"minutes": seconds / 60})
        return job.model_copy(update={"recipe": recipe})

    async def deploy(self, candidate: Trained, deadline: Deadline = NO_DEADLINE) -> CycleResult:
        """The cycle's second half, at which an imported candidate enters."""
        return await Promotion(self.services, self.agent, self.report, deadline, self.rule).run(
            candidate
        )

    async def build(
        self, minutes: float | None = None, saw: int = 0
    ) -> tuple[TrainingJob, Lineage]:
        """The trainer's job, and the record of what it holds. Raises TooLittleData."""
        services, agent = self.services, self.agent
        saw, share = saw or services.log.head.seq, (await agent.memory.current()).held_out_share
        for last in coevolution.interrupted(services.reader, agent)[-1:]:
            minutes = minutes or last.minutes
        job = await build_job(agent, services, minutes, share)
        async with services.suite(agent) as suite:
            if not suite.held_out and len(job.examples) < FEWEST_UNTESTED:
                raise TooLittleData(
                    "too few verified answers: none is held out yet (about one in seven is), so no "
                    "adapter could be tested. Memory already uses them all"
                )
            if suite.quests and job.setting and agent.spec.practising.plays_unsolved:
                quests = await unsolved(agent, suite.quests.for_practice, share)
                job = job.model_copy(update={"quests": quests})
        return job, lineage_of(agent, job, saw, share)

    async def train(self, job: TrainingJob, lineage: Lineage) -> Trained:
        """Runs the trainer, and installs its files. The candidate is not yet logged."""
        services, agent, cost = self.services, self.agent, estimate(self.agent, job)
        logger.info("training starts", agent=agent.name, **cost.model_dump())
        self.report(Progress(stage="starting", estimate=cost))
        evolved: tuple[str, ...] = ()
        with job_folder(services.folder) as folder:
            if job.staged:
                figures, lineage, evolved = await coevolution.train(
                    services, agent, job, lineage, folder, self.report
                )
            else:
                pauser = services.runtime.pauser
                figures = await services.trainer(job, folder, self.report, pauser, None)
            if figures.reinforcement and figures.reinforcement.mentor:
                services.mentors.charge(agent.name, figures.reinforcement.mentor)
            figures = with_parts(figures, job, services.reader)
            return await self.register(folder, lineage, figures, evolved)

    async def register(
        self, folder: Path, lineage: Lineage, figures: TrainingReport, evolved: tuple[str, ...] = ()
    ) -> Trained:
        """Installs the folder's adapter. Returns the event to log."""
        agent = self.agent
        adapter = f"v{len(agent.adapters.all()) + 1}"
        return Trained(
            **lineage.model_dump(include=set(Lineage.model_fields)),
            adapter=adapter,
            sha256=await asyncio.to_thread(agent.adapters.install, adapter, folder),
            evolved=evolved,
            report=figures.model_dump(),
        )

    async def _end(self, *events: Event) -> None:
        await self.services.log.append(*events)
        self.agent.adapters.drop_checkpoints()


def _with(encoder: EncoderReport | None, result: CycleResult) -> CycleResult:
    training = result.training
    if encoder and encoder.id:
        retriever = RetrieverReport(kept=encoder.promoted, reason=encoder.reason)
        training = training.model_copy(update={"retriever": retriever})
    return result.model_copy(update={"encoder": encoder, "training": training})
