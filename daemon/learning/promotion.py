"""The second half of a cycle: tests a candidate adapter, swaps the winner in, and calibrates it."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import structlog

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.router import Deployment
from habitd.daemon.background import NO_DEADLINE, Deadline
from habitd.daemon.config.job import OnProgress, stage
from habitd.daemon.evaluation.calibration import (
    answered_by,
    fit_confidence,
    fit_thresholds,
    takes_shortcuts,
)
from habitd.daemon.evaluation.comparison import FEWEST, compare
from habitd.daemon.evaluation.encoder_gate import with_threshold
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.evaluation.gate import Evidence, GateDecision, decide
from habitd.daemon.evaluation.live_tasks import Untested, add_split_tasks, is_one_sided, split_of
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.learning.encoder_cycle import EncoderCycle
from habitd.daemon.learning.knowledge import archive
from habitd.daemon.learning.results import CycleResult
from habitd.daemon.learning.services import Services
from habitd.store.adapters import Adapter
from habitd.store.errors import HabitError
from habitd.store.events import Event, Judged, Revised, Trained
from habitd.store.experience import Memory

logger = structlog.get_logger()

A_DAY = 86_400  # seconds


@dataclass(frozen=True)
class Promotion:
    services: Services
    agent: Agent
    report: OnProgress = lambda _: None
    deadline: Deadline = NO_DEADLINE
    rule: Callable[[Evidence], GateDecision] = decide

    async def run(self, candidate: Trained) -> CycleResult:
        """Takes a first or a further look at a candidate. What time cuts off is left for later."""
        agent, saw = self.agent, self.services.log.head.seq
        before = agent.adapters.serving().adapter
        logged = next(one for one in agent.adapters.all() if one.id == candidate.adapter)
        async with self.services.suite(agent) as suite:
            verdict, winner = await self._gate(suite, logged)
        events: list[Event] = [verdict]
        events += await self._knowledge_version(candidate) if verdict.promoted else ()
        await swap(self.services, agent, winner.gguf, *events)
        agent.adapters.prune()
        archived: tuple[str, ...] = ()
        if not logged.verdict or winner.adapter != before:
            archived = await self.calibrate(suite.evaluator, saw, swapped=winner.adapter != before)
        counts = verdict.model_dump(include={*CycleResult.model_fields})
        shadows = bool(verdict.open_test) and not verdict.promoted
        return CycleResult(**counts, shadows=shadows, archived=archived, training=candidate.report)

    async def calibrate(self, evaluator: Evaluator, saw: int, *, swapped: bool) -> tuple[str, ...]:
        """Fits what is in service: its thresholds, the notes that it needs, and its confidence.

        Returns the notes that it archived. After a failure, the scheduler takes up what is left.
        """
        agent, services, archived = self.agent, self.services, tuple[str, ...]()
        try:
            if swapped:
                await EncoderCycle(services, evaluator, self.report, self.deadline).refit()
            served = await agent.in_service()
            evaluator = await answered_by(self.deadline, evaluator, served, self.report)
            has_thresholds = served.adapter and served.thresholds
            if takes_shortcuts(agent, evaluator.tasks) and not has_thresholds:
                await services.log.append(await fit_thresholds(evaluator, served, saw, self.report))
            with suppress(TimeoutError):
                async with services.runtime.pauser.timeout(min(self.deadline.left, A_DAY)):
                    archived = await archive.archive_absorbed(services, agent, self.report)
            if fitted := await fit_confidence(evaluator, self.report):
                await services.log.append(fitted)
        except HabitError as error:
            logger.warning("the adapter was not calibrated", agent=agent.name, cause=error)
        return archived

    async def _gate(self, suite: EvalSuite, logged: Adapter) -> tuple[Judged, Deployment]:
        """Compares the candidate with the incumbent. Returns the verdict, and the winner."""
        candidate, earlier = logged.trained, logged.verdict
        agent, reader, ours = self.agent, self.services.reader, await self._deployment(candidate)
        against = agent.adapters.serving(without=candidate.adapter).adapter
        theirs = replace(await agent.as_served(against), confidence=None)
        evidence, split_since = Evidence.of(earlier, against), split_of(earlier)
        evidence.one_sided = bool(split_since) or is_one_sided(reader, agent.name)
        evaluator, quests = suite.evaluator, suite.quests
        if quests:
            del quests.tasks[: evidence.tasks.count(0)]  # those of earlier looks
        todo = await Untested.of(reader, agent, logged, evaluator.tasks)
        tasks = [*todo.held_out, *todo.live]
        if evidence.one_sided:
            tasks = await self._screen(evidence, evaluator, todo.held_out, ours, theirs)
        await compare(
            EvalSuite(evaluator.on(tasks), quests),
            ours,
            theirs,
            stage(self.report, "gating"),
            evidence=evidence,
            tune=None if earlier else partial(self._tuned, evaluator),
            deadline=self.deadline,
        )
        await add_split_tasks(evidence, evaluator, todo.split, ours, theirs, self.deadline)
        if ours.encoder and not (earlier or evidence.lead < 0 or decide(evidence).promoted):
            new, old = ours.without_shortcuts(), theirs.without_shortcuts()
            on_tasks = EvalSuite(evaluator.on(tasks), None)
            evidence.leads_alone = (await compare(on_tasks, new, old, most=FEWEST)).leads
        decision = self.rule(evidence)
        if evidence.one_sided and decision.promoted:
            split_since = split_since or self.services.log.head.seq
        open_test = evidence.to_log(against, split_since if decision.promoted else None)
        verdict = Judged(
            agent=agent.name,
            adapter=candidate.adapter,
            promoted=decision.promoted,
            provisional=decision.promoted and not decision.final,
            reason=decision.reason,
            held_out=max(evidence.held_out, evidence.tested),
            tested=evidence.tested,
            fixed=evidence.fixed,
            broke=evidence.broke,
            changed=evidence.changed,
            open_test=None if decision.final else open_test,
        )
        return verdict, ours if verdict.promoted else theirs

    async def _screen(
        self,
        evidence: Evidence,
        evaluator: Evaluator,
        tasks: Sequence[Memory],
        ours: Deployment,
        theirs: Deployment,
    ) -> list[Memory]:
        """Returns the imported tasks, which favour no side. The others can only show a collapse."""
        logged = self.services.reader.tasks_at([task.seq for task in tasks])
        imported = {task.seq for task in logged if not task.episode}
        others = [task for task in tasks if task.seq not in imported][:FEWEST]
        now, before = [await evaluator.run(one, others) for one in (ours, theirs)]
        evidence.kept = [new.right for new, old in zip(now, before, strict=True) if old.right]
        return [task for task in tasks if task.seq in imported]

    async def _tuned(
        self, evaluator: Evaluator, ours: Deployment, tasks: Sequence[Memory]
    ) -> Deployment:
        if ours.encoder and math.isfinite(ours.encoder_threshold):
            ours = await with_threshold(evaluator, ours, tasks)
        if not takes_shortcuts(self.agent, tasks):
            return ours
        fitted = await fit_thresholds(evaluator.on(tasks), ours, 0, lambda _: None)
        return replace(ours, thresholds=fitted)

    async def _deployment(self, candidate: Trained) -> Deployment:
        """A candidate with no notes of its own has its parent's, and those evolved with it."""
        own = replace(await self.agent.as_served(candidate.adapter), confidence=None)
        if candidate.adapter in (versions := self.agent.memory.versions).own:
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
