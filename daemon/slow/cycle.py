"""One cycle of the slow loop: train, gate, and swap if the gate says so."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import asdict, dataclass, field, replace

import structlog
from pydantic import JsonValue

from habitd.daemon.agent.job import Job, Progress, Report
from habitd.daemon.config import Config
from habitd.daemon.gate.papers import Papers
from habitd.daemon.gate.trials import Contender, Trials
from habitd.daemon.gate.verdict import ENOUGH, Decision, Evidence, decide, weigh
from habitd.daemon.knowledge.archive import in_prompts
from habitd.daemon.review.loop import Reviewer
from habitd.daemon.roster import Agent
from habitd.daemon.runtime import Runtime
from habitd.daemon.slow import gauging
from habitd.daemon.slow.apprenticeship import Apprenticeship
from habitd.daemon.slow.calibration import calibrate
from habitd.daemon.slow.candidates import learnt
from habitd.daemon.slow.estimate import estimate
from habitd.daemon.slow.jobs import TooLittle, draw_up
from habitd.store.errors import HabitError, Unavailable
from habitd.store.events import CycleRan, Event, Judged, Lineage, Revised, Trained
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
    rule: Callable[[Evidence], Decision] = decide

    @property
    def reader(self) -> Reader:
        return self.apprenticeship.evolver.reader

    async def run(self, agent: Agent, minutes: float | None, report: Report) -> Verdict:
        await self.reviewer.try_to_catch_up()
        ran = CycleRan(agent=agent.name, saw=self.log.head.seq, base=agent.shelf.base)
        try:
            if shortage := self.folder.shortage():
                raise Unavailable(f"no training was started: {shortage}")
            job, lineage = await self.job(agent, minutes)
            cost = asdict(estimate(agent, job))
            logger.info("training starts", agent=agent.name, **cost)
            report(Progress(stage="starting", estimate=cost))
            candidate = await self.apprenticeship.serve(agent, job, lineage, report)
        except TooLittle as why:
            await self._end(agent, ran)
            return Verdict(str(why))
        except Exception as error:
            await self.log.append(ran.model_copy(update={"error": str(error) or repr(error)}))
            raise
        await self._end(agent, ran, candidate)
        return await self.judge(agent, candidate, report)

    async def judge(self, agent: Agent, candidate: Trained, report: Report) -> Verdict:
        def stage(name: str) -> Callable[[float], None]:
            report(Progress(stage=name))
            return lambda done: report(Progress(stage=name, done=done))

        saw, incumbent = self.log.head.seq, agent.shelf.serving(without=candidate.adapter)
        async with self._papers(agent) as papers:
            ours, theirs = _as_served(agent, candidate), Contender.of(agent, incumbent.adapter)
            evidence = await weigh(papers, ours, theirs, stage("gating"))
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
        possible = agent.prompter.spec.shortcuts and not agent.prompter.repertoire.calls
        if possible and len(papers.trials.tasks) >= ENOUGH and not settled:
            try:
                facts += [await calibrate(papers.trials, winner, served, saw, stage("calibrating"))]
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
            if gauged := await gauging.gauge(papers.trials, stage("gauging")):
                await self.log.append(gauged)
        except HabitError as error:  # it stays owed
            logger.warning("the adapter was not measured", agent=agent.name, cause=error)
        return verdict

    async def gauge(self, agent: Agent, report: Report) -> Verdict:
        trials = Trials(agent, await agent.bank.current(), self.runtime.background)
        gauged = await gauging.gauge(
            trials, lambda done: report(Progress(stage="gauging", done=done))
        )
        if not gauged:
            raise HabitError(
                f"calibration needs {gauging.FEWEST} held-out tasks, and {agent.name} has "
                f"{len(trials.tasks)}: about one in seven verified answers is"
            )
        await self.log.append(gauged)
        return Verdict("its confidence was calibrated", held_out=gauged.held_out)

    async def swap(self, agent: Agent, adapter: str | None, *facts: Event) -> None:
        """Logging the facts is the swap: the next task reads its adapter from the log."""
        with suppress(HabitError):  # preparing only saves that task some time
            await self.runtime.policy.prepare(agent.prompter.probe(adapter))
        await self.log.append(*facts)

    async def job(self, agent: Agent, minutes: float | None) -> tuple[Job, Lineage]:
        saw, share = self.log.head.seq, (await agent.bank.current()).held_out_share
        for stage in self.apprenticeship.interrupted(agent)[-1:]:
            minutes = minutes or stage.minutes
        job = await draw_up(agent, self.config, self.runtime, minutes, share)
        lineage = Lineage(
            agent=agent.name,
            base=agent.shelf.base,
            parent=job.parent.name if job.parent else None,
            saw=saw,
            held_out_below=share,
            **learnt(agent, *job.lineage),
        )
        async with self._papers(agent) as papers:
            if papers.held_out:
                return job, lineage
        raise TooLittle(
            "too few verified answers: none is held out yet (about one in seven is), so no "
            "adapter could be tested. Memory already uses them all"
        )

    async def _end(self, agent: Agent, *facts: Event) -> None:
        await self.log.append(*facts)
        agent.shelf.drop_checkpoints()

    def _papers(self, agent: Agent) -> AbstractAsyncContextManager[Papers]:
        return Papers.open(agent, self.config, self.folder, self.runtime.background)


def _as_served(agent: Agent, candidate: Trained) -> Contender:
    """Until it has a version of the knowledge, it has its parent's and what evolved beside it."""
    ours = Contender.of(agent, candidate.adapter)
    if candidate.adapter in agent.bank.versions.own:
        return ours
    inherited = agent.bank.versions.of(candidate.parent)
    return replace(ours, knowledge=inherited.adopting(candidate.evolved))


async def _version(agent: Agent, promoted: Trained) -> list[Revised]:
    await agent.bank.current()
    versions, knowledge = agent.bank.versions, _as_served(agent, promoted).knowledge
    own = tuple(sorted(knowledge.adopted - versions.adopted))
    if promoted.adapter in versions.own or not (own or in_prompts(agent, knowledge)):
        return []
    ids = {"adopted": own, "archived": tuple(sorted(knowledge.archived))}
    return [Revised(agent=agent.name, cause="promotion", adapter=promoted.adapter, **ids)]
