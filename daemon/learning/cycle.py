"""One cycle of the slow loop: the encoder, and then build, train, gate, promote, calibrate."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import structlog

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.router import Deployment
from habitd.daemon.config.job import OnProgress, Progress, TrainingJob, stage
from habitd.daemon.config.report import EncoderReport, RetrieverReport, TrainingReport
from habitd.daemon.evaluation.calibration import fit_confidence, fit_thresholds
from habitd.daemon.evaluation.evaluator import ENOUGH, Evaluator
from habitd.daemon.evaluation.gate import Evidence, GateDecision, compare, decide
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.learning import coevolution
from habitd.daemon.learning.dataset import TooLittleData, build_job, lineage_of
from habitd.daemon.learning.encoder_cycle import EncoderCycle
from habitd.daemon.learning.estimate import estimate
from habitd.daemon.learning.knowledge import archive
from habitd.daemon.learning.results import CycleResult
from habitd.daemon.learning.services import Services
from habitd.daemon.learning.summary import with_parts
from habitd.daemon.learning.trainer_process import job_folder
from habitd.store.errors import HabitError, Unavailable
from habitd.store.events import CycleRan, Event, Judged, Lineage, Revised, Trained

logger = structlog.get_logger()

GATE_MINUTES, GATE_SHARE = 2, 0.4  # the most of a quick cycle that is left for its gate


@dataclass(frozen=True)
class Cycle:
    services: Services
    agent: Agent
    report: OnProgress = lambda _: None
    rule: Callable[[Evidence], GateDecision] = decide

    async def run(self, minutes: float | None = None, *, quick: bool = False) -> CycleResult:
        """Runs a whole cycle, or if `quick` only the encoder's part.

        One that is interrupted logs no end, and so stays due.
        """
        agent, log, settings = self.agent, self.services.log, self.services.config.train
        await self.services.reviewer.try_to_catch_up()
        ran = CycleRan(agent=agent.name, saw=log.head.seq, base=agent.adapters.base)
        budget, encoder = minutes or settings.minutes, None
        try:
            if shortage := self.services.folder.shortage():
                raise Unavailable(f"no training was started: {shortage}")
            seconds = 60 * budget * settings.encoder_share
            if quick:
                seconds = 60 * (budget - min(GATE_MINUTES, GATE_SHARE * budget))
            first = await EncoderCycle.of(self.services, agent, self.report)
            encoder = await first.run(seconds, ran.saw)
            if quick:  # the adapter stays due
                return _with(encoder, CycleResult(reason="only the encoder was asked for"))
            if encoder and encoder.id:
                minutes = max(budget - encoder.minutes, budget * (1 - settings.encoder_share))
            job, lineage = await self.build(minutes, ran.saw)
            candidate = await self.train(job, lineage)
        except TooLittleData as why:
            await self._end(ran)
            return _with(encoder, CycleResult(reason=str(why)))
        except Exception as error:
            await log.append(ran.model_copy(update={"error": str(error) or repr(error)}))
            raise
        await self._end(ran, candidate)
        return _with(encoder, await self.deploy(candidate))

    async def deploy(self, candidate: Trained) -> CycleResult:
        """The cycle's second half, at which an imported or interrupted candidate enters."""
        saw = self.services.log.head.seq
        async with self.services.suite(self.agent) as suite:
            verdict, winner = await self.gate(suite, candidate)
        await self.promote(suite.evaluator, candidate, verdict, winner, saw)
        if verdict.promoted:
            with suppress(HabitError):  # the old threshold then stands
                await EncoderCycle(self.services, suite.evaluator, self.report).refit()
        archived = await self.calibrate(suite.evaluator)
        counts = verdict.model_dump(exclude={"kind", "agent", "changed", "threshold"})
        return CycleResult(**counts, archived=archived, training=candidate.report)

    async def build(
        self, minutes: float | None = None, saw: int = 0
    ) -> tuple[TrainingJob, Lineage]:
        """The trainer's job, and the record of what it holds. Raises TooLittleData."""
        services, agent = self.services, self.agent
        saw, share = saw or services.log.head.seq, (await agent.memory.current()).held_out_share
        for last in coevolution.interrupted(services.reader, agent)[-1:]:
            minutes = minutes or last.minutes
        job = await build_job(agent, services.config, services.runtime, minutes, share)
        async with services.suite(agent) as suite:
            if not suite.held_out:
                raise TooLittleData(
                    "too few verified answers: none is held out yet (about one in seven is), so no "
                    "adapter could be tested. Memory already uses them all"
                )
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

    async def gate(self, suite: EvalSuite, candidate: Trained) -> tuple[Judged, Deployment]:
        """Compares the candidate with the incumbent. Returns the verdict, and the winner."""
        agent, ours = self.agent, await self._deployment(candidate)
        theirs = await agent.deployment(agent.adapters.serving(without=candidate.adapter).adapter)
        evidence = await compare(suite, ours, theirs, stage(self.report, "gating"))
        verdict = Judged(
            agent=agent.name,
            adapter=candidate.adapter,
            held_out=evidence.held_out,
            tested=evidence.tested,
            fixed=evidence.fixed,
            broke=evidence.broke,
            changed=evidence.changed,
            **asdict(self.rule(evidence)),
        )
        return verdict, ours if verdict.promoted else theirs

    async def promote(
        self,
        evaluator: Evaluator,
        candidate: Trained,
        verdict: Judged,
        winner: Deployment,
        saw: int,
    ) -> None:
        """Puts the winner in service, in one commit with its thresholds and its notes."""
        agent, events = self.agent, list[Event]([verdict])
        has_thresholds = winner.adapter and agent.adapters.thresholds(winner.adapter)
        enough = agent.prompter.takes_shortcuts and len(evaluator.tasks) >= ENOUGH
        if enough and (verdict.promoted or not has_thresholds):
            try:
                events.append(await fit_thresholds(evaluator, winner, saw, self.report))
            except HabitError as error:  # the verdict stands without shortcuts
                logger.warning("no shortcuts were calibrated", agent=agent.name, cause=error)
        events += await self._knowledge_version(candidate) if verdict.promoted else ()
        await swap(self.services, agent, winner.gguf, *events)

    async def calibrate(self, evaluator: Evaluator) -> tuple[str, ...]:
        """Archives the notes that the adapter in service has absorbed, and fits its confidence.

        Returns the archived notes. After a failure, the scheduler takes up what is left.
        """
        archived: tuple[str, ...] = ()
        try:
            archived = await archive.archive_absorbed(self.services, self.agent, self.report)
            if fitted := await fit_confidence(evaluator, self.report):
                await self.services.log.append(fitted)
        except HabitError as error:
            logger.warning("the adapter was not measured", agent=self.agent.name, cause=error)
        return archived

    async def _end(self, *events: Event) -> None:
        await self.services.log.append(*events)
        self.agent.adapters.drop_checkpoints()

    async def _deployment(self, candidate: Trained) -> Deployment:
        """A candidate with no notes of its own has its parent's, and those evolved with it."""
        own, versions = await self.agent.deployment(candidate.adapter), self.agent.memory.versions
        if candidate.adapter in versions.own:
            return own
        return replace(own, knowledge=versions.of(candidate.parent)).adopting(candidate.evolved)

    async def _knowledge_version(self, promoted: Trained) -> list[Revised]:
        """The event that gives a promoted adapter its own notes, if it needs one."""
        agent, knowledge = self.agent, (await self._deployment(promoted)).knowledge
        versions = agent.memory.versions
        own = tuple(sorted(knowledge.adopted - versions.adopted))
        if promoted.adapter in versions.own or not (own or archive.in_prompts(agent, knowledge)):
            return []
        ids = {"adopted": own, "archived": tuple(sorted(knowledge.archived))}
        return [Revised(agent=agent.name, cause="promotion", adapter=promoted.adapter, **ids)]


async def swap(services: Services, agent: Agent, gguf: str | None, *events: Event) -> None:
    """Loads an adapter, and logs the events by which the next task finds it in service."""
    with suppress(HabitError):  # preparing only saves the next task some time
        await services.runtime.policy.prepare(agent.prompter.probe(gguf))
    await services.log.append(*events)


def _with(encoder: EncoderReport | None, result: CycleResult) -> CycleResult:
    training = result.training
    if encoder and encoder.id:
        retriever = RetrieverReport(kept=encoder.promoted, reason=encoder.reason)
        training = training.model_copy(update={"retriever": retriever})
    return result.model_copy(update={"encoder": encoder, "training": training})
