"""One cycle of the slow loop: train, gate, and swap if the gate says so."""

import asyncio
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import structlog
from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent
from habitd.daemon.config.job import OnProgress, Progress, TrainingJob
from habitd.daemon.config.schema import Config
from habitd.daemon.evaluation.calibration import FEWEST, calibrate, gauge
from habitd.daemon.evaluation.evaluator import Deployment, Evaluator
from habitd.daemon.evaluation.gate import (
    ENOUGH,
    Evidence,
    GateDecision,
    compare,
    compare_retrievers,
    decide,
)
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.learning.coevolution import Apprenticeship
from habitd.daemon.learning.dataset import TooLittleData, build_job
from habitd.daemon.learning.estimate import estimate
from habitd.daemon.learning.knowledge.archive import in_prompts
from habitd.daemon.learning.reflection.reviewer import Reviewer
from habitd.daemon.models.embedder import Embedder
from habitd.daemon.models.runtime import Runtime
from habitd.store import adapters
from habitd.store.errors import HabitError, Unavailable
from habitd.store.events import CycleRan, Event, Judged, Lineage, Retriever, Revised, Trained
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader

logger = structlog.get_logger()


@dataclass(frozen=True)
class Verdict:
    reason: str
    promoted: bool = False
    provisional: bool = False
    adapter: str | None = None
    held_out: int = 0
    tested: int = 0
    fixed: int = 0
    broke: int = 0
    archived: list[str] = field(default_factory=list)
    training: dict[str, JsonValue] = field(default_factory=dict)
    practice: dict[str, JsonValue] = field(default_factory=dict)
    job: dict[str, JsonValue] = field(default_factory=dict)  # that was exported
    evolution: dict[str, JsonValue] = field(default_factory=dict)


@dataclass(frozen=True)
class Cycle:
    config: Config
    folder: Folder
    runtime: Runtime
    log: Log
    reviewer: Reviewer
    apprenticeship: Apprenticeship
    rule: Callable[[Evidence], GateDecision] = decide

    @property
    def reader(self) -> Reader:
        return self.apprenticeship.evolver.reader

    async def run(self, agent: Agent, minutes: float | None, report: OnProgress) -> Verdict:
        await self.reviewer.try_to_catch_up()
        ran = CycleRan(agent=agent.name, saw=self.log.head.seq, base=agent.adapters.base)
        try:
            if shortage := self.folder.shortage():
                raise Unavailable(f"no training was started: {shortage}")
            job, lineage = await self.job(agent, minutes)
            cost = asdict(estimate(agent, job))
            logger.info("training starts", agent=agent.name, **cost)
            report(Progress(stage="starting", estimate=cost))
            candidate = await self.apprenticeship.serve(agent, job, lineage, report)
        except TooLittleData as why:
            await self._end(agent, ran)
            return Verdict(str(why))
        except Exception as error:
            await self.log.append(ran.model_copy(update={"error": str(error) or repr(error)}))
            raise
        await self._end(agent, ran, candidate)
        return await self.judge(agent, candidate, report)

    async def judge(self, agent: Agent, candidate: Trained, report: OnProgress) -> Verdict:
        def stage(name: str) -> Callable[[float], None]:
            report(Progress(stage=name))
            return lambda done: report(Progress(stage=name, done=done))

        saw, incumbent = self.log.head.seq, agent.adapters.serving(without=candidate.adapter)
        async with self._suite(agent) as suite:
            ours, theirs = _as_served(agent, candidate), Deployment.of(agent, incumbent.adapter)
            evidence = await compare(suite, ours, theirs, stage("gating"))
        counts = {
            n: getattr(evidence, n) for n in ("held_out", "tested", "fixed", "broke", "changed")
        }
        decision = asdict(self.rule(evidence))
        judged = Judged(agent=agent.name, adapter=candidate.adapter, **counts, **decision)
        winner, served = (
            (candidate.adapter, ours) if judged.promoted else (incumbent.adapter, theirs)
        )
        facts: list[Event] = [judged]

        settled = winner and winner == incumbent.adapter and incumbent.shortcuts
        possible = agent.prompter.spec.shortcuts and not agent.prompter.actions.calls
        if possible and len(suite.evaluator.tasks) >= ENOUGH and not settled:
            try:
                facts += [
                    await calibrate(suite.evaluator, winner, served, saw, stage("calibrating"))
                ]
            except HabitError as error:  # the verdict stands without shortcuts
                logger.warning("no shortcuts were calibrated", agent=agent.name, cause=error)
        facts += await _version(agent, candidate) if judged.promoted else ()
        await self.swap(agent, served.adapter, *facts)
        verdict = Verdict(
            **judged.model_dump(exclude={"kind", "agent", "changed"}), training=candidate.report
        )
        try:
            measured = await self.apprenticeship.evolver.measure(agent, report)
            verdict = replace(verdict, archived=measured)
            if gauged := await gauge(suite.evaluator, stage("gauging")):
                await self.log.append(gauged)
        except HabitError as error:  # it stays owed
            logger.warning("the adapter was not measured", agent=agent.name, cause=error)
        return verdict

    async def gauge(self, agent: Agent, report: OnProgress) -> Verdict:
        trials = Evaluator(agent, await agent.memory.current(), self.runtime.background)
        gauged = await gauge(trials, lambda done: report(Progress(stage="gauging", done=done)))
        if not gauged:
            raise HabitError(
                f"calibration needs {FEWEST} held-out tasks, and {agent.name} has "
                f"{len(trials.tasks)}: about one in seven verified answers is"
            )
        await self.log.append(gauged)
        return Verdict("its confidence was calibrated", held_out=gauged.held_out)

    async def swap(self, agent: Agent, adapter: str | None, *facts: Event) -> None:
        """Logging the facts is the swap: the next task reads its adapter from the log."""
        with suppress(HabitError):  # preparing only saves that task some time
            await self.runtime.policy.prepare(agent.prompter.probe(adapter))
        await self.log.append(*facts)

    async def job(self, agent: Agent, minutes: float | None) -> tuple[TrainingJob, Lineage]:
        saw, share = self.log.head.seq, (await agent.memory.current()).held_out_share
        for stage in self.apprenticeship.interrupted(agent)[-1:]:
            minutes = minutes or stage.minutes
        job = await build_job(agent, self.config, self.runtime, minutes, share)
        lineage = Lineage(
            agent=agent.name,
            base=agent.adapters.base,
            parent=job.parent.name if job.parent else None,
            saw=saw,
            held_out_below=share,
            **learnt(agent, *job.lineage),
        )
        async with self._suite(agent) as suite:
            if suite.held_out:
                return job, lineage
        raise TooLittleData(
            "too few verified answers: none is held out yet (about one in seven is), so no "
            "adapter could be tested. Memory already uses them all"
        )

    async def _end(self, agent: Agent, *facts: Event) -> None:
        await self.log.append(*facts)
        agent.adapters.drop_checkpoints()

    def _suite(self, agent: Agent) -> AbstractAsyncContextManager[EvalSuite]:
        return EvalSuite.open(agent, self.config, self.folder, self.runtime.background)


def _as_served(agent: Agent, candidate: Trained) -> Deployment:
    """Until it has a version of the knowledge, it has its parent's and what evolved beside it."""
    ours = Deployment.of(agent, candidate.adapter)
    if candidate.adapter in agent.memory.versions.own:
        return ours
    inherited = agent.memory.versions.of(candidate.parent)
    return replace(ours, knowledge=inherited.adopting(candidate.evolved))


async def _version(agent: Agent, promoted: Trained) -> list[Revised]:
    await agent.memory.current()
    versions, knowledge = agent.memory.versions, _as_served(agent, promoted).knowledge
    own = tuple(sorted(knowledge.adopted - versions.adopted))
    if promoted.adapter in versions.own or not (own or in_prompts(agent, knowledge)):
        return []
    ids = {"adopted": own, "archived": tuple(sorted(knowledge.archived))}
    return [Revised(agent=agent.name, cause="promotion", adapter=promoted.adapter, **ids)]


@contextmanager
def job_folder(data: Folder) -> Iterator[Path]:
    shutil.rmtree(data.jobs, ignore_errors=True)  # left by a crash
    data.jobs.mkdir()
    try:
        yield data.jobs
    finally:
        shutil.rmtree(data.jobs, ignore_errors=True)  # it holds the owner's text


def learnt(agent: Agent, tasks: Collection[str], memories: Collection[str]) -> dict[str, Any]:
    notes = (id for id in agent.memory.catalogue.notes if id in memories)
    return {"tasks": tuple(sorted(tasks)), "notes": tuple(notes)}


async def register_candidate(
    agent: Agent,
    embedder: Embedder,
    folder: Path,
    lineage: Lineage,
    figures: dict[str, Any],
    report: OnProgress,
) -> Trained:
    """A retriever stays only if it passes its test, and is served once the result is logged."""
    retriever = None
    if (weights := folder / adapters.RETRIEVER).exists():
        report(Progress(stage="testing the retriever"))
        finding = await compare_retrievers(agent, await asyncio.to_thread(embedder.tuned, weights))
        figures = figures | {"retriever": figures.get("retriever", {}) | asdict(finding)}
        if finding.kept:
            retriever = Retriever(sha256=adapters.sha256(weights), embedder=embedder.identity)
        else:
            weights.unlink()
    adapter = f"v{len(agent.adapters.all()) + 1}"
    return Trained(
        **lineage.model_dump(include=set(Lineage.model_fields)),
        adapter=adapter,
        sha256=await asyncio.to_thread(agent.adapters.install, adapter, folder),
        retriever=retriever,
        report=figures,
    )
