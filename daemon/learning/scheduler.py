"""The slow loop: one cycle at a time, when asked for or when due."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import structlog
from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent, AgentRegistry
from habitd.daemon.config.job import OnProgress, Progress
from habitd.daemon.config.schema import Train
from habitd.daemon.evaluation.calibration import confidence_is_due
from habitd.daemon.learning import job_export
from habitd.daemon.learning.cycle import Cycle, Verdict
from habitd.daemon.learning.knowledge.evolver import Evolver
from habitd.daemon.learning.practice.generator import TaskGenerator
from habitd.store.cycles import Backlog
from habitd.store.errors import Conflict, HabitError
from habitd.store.events import RolledBack, Trained
from habitd.store.reader import Reader

logger = structlog.get_logger()

RETEST_AFTER = 10  # more held-out tasks
QUIET_SECONDS = 30.0
IDLE_SECONDS = 600  # without a task or feedback, before practice or evolving starts by itself
QUESTIONING = 1 / 3  # the most of a practice's minutes; training has the rest

Work = Callable[[OnProgress], Awaitable[Verdict]]


@dataclass
class Run:
    """An agent's latest cycle. It is under way until it has a verdict or an error."""

    progress: Progress = field(default_factory=lambda: Progress(stage="preparing"))
    verdict: Verdict | None = None
    error: str | None = None
    estimate: dict[str, JsonValue] | None = None

    def report(self, progress: Progress) -> None:
        self.progress, self.estimate = progress, progress.estimate or self.estimate

    def describe(self) -> dict[str, Any]:
        verdict = self.verdict and asdict(self.verdict)
        return {
            "stage": self.progress.stage,
            "done": self.progress.done,
            "estimate": self.estimate,
            "verdict": verdict,
            "error": self.error,
        }


def is_due(backlog: Backlog, settings: Train, now: float) -> bool:
    enough = 0 < settings.after_feedback <= backlog.graded
    late = 0 < settings.every_hours * 3600 <= now - backlog.since
    pause = 3600 * min(2 ** (backlog.failures - 1), 24) if backlog.failures else 0
    wanted = backlog.owed or enough or (late and backlog.graded > 0)
    return wanted and now >= backlog.failed_at + pause


class Scheduler:
    def __init__(
        self,
        agents: AgentRegistry,
        reader: Reader,
        cycle: Cycle,
        questioner: TaskGenerator,
        evolver: Evolver,
    ) -> None:
        self.runs: dict[str, Run] = {}
        self._agents, self._reader, self._cycle = agents, reader, cycle
        self._questioner, self._evolver = questioner, evolver
        self._current: tuple[str, asyncio.Task[None]] | None = None
        self._held = asyncio.Lock()

    def start(self, agent: Agent, minutes: float | None = None) -> asyncio.Task[None]:
        return self._start(agent, functools.partial(self._cycle.run, agent, minutes))

    def practise(
        self, agent: Agent, minutes: float | None = None, *, train: bool = True
    ) -> asyncio.Task[None]:
        budget = minutes or agent.prompter.spec.practising.minutes

        async def work(report: OnProgress) -> Verdict:
            start = time.monotonic()
            found = await self._questioner.run(
                agent, 60 * budget * (QUESTIONING if train else 1), report
            )
            await self._cycle.reviewer.try_to_catch_up()
            verdict = Verdict("training was not asked for")
            if train:
                left = max(budget - (time.monotonic() - start) / 60, budget * QUESTIONING)
                verdict = await self._cycle.run(agent, left, report)
            return replace(verdict, practice=found)

        return self._start(agent, work)

    def evolve(self, agent: Agent, minutes: float | None = None) -> asyncio.Task[None]:
        async def work(report: OnProgress) -> Verdict:
            await self._cycle.reviewer.try_to_catch_up()
            seconds = 60 * (minutes or agent.prompter.spec.evolve.minutes)
            found = await self._evolver.run(agent, seconds, report)
            return Verdict(found["reason"], evolution=found)

        return self._start(agent, work)

    def gauge(self, agent: Agent) -> asyncio.Task[None]:
        return self._start(agent, functools.partial(self._cycle.gauge, agent))

    async def gate(self, agent: Agent) -> asyncio.Task[None]:
        if not (candidate := await self._unsettled(agent)):
            raise Conflict(f"no adapter of {agent.name} is waiting for the gate")
        return self._start(agent, functools.partial(self._cycle.judge, agent, candidate))

    def ship(self, agent: Agent, minutes: float | None, into: Path) -> asyncio.Task[None]:
        work = functools.partial(job_export.export_job, self._cycle, agent, minutes, into)
        return self._start(agent, work)

    def take_back(self, agent: Agent, folder: Path) -> asyncio.Task[None]:
        return self._start(
            agent, functools.partial(job_export.import_job, self._cycle, agent, folder)
        )

    async def stop(self) -> None:
        if self._current:
            self._current[1].cancel()
            await asyncio.wait([self._current[1]])  # which lets our own cancellation through

    @asynccontextmanager
    async def held(self, agents: Collection[str] = ()) -> AsyncIterator[None]:
        """Ends a cycle of these agents, and lets none start meanwhile."""
        async with self._held:
            if self.busy_with() in agents:
                await self.stop()
            yield

    def busy_with(self) -> str | None:
        return self._current[0] if self._current and not self._current[1].done() else None

    async def roll_back(self, agent: Agent) -> dict[str, str | None]:
        async with self.held():  # or a cycle could start from the adapter meanwhile
            embedder, tuned = self._cycle.runtime.embedder, agent.prompter.spec.tune_retriever
            retriever = agent.adapters.retriever(embedder.identity) if tuned else None
            if not (withdrawn := agent.adapters.last_change(retriever)):
                raise Conflict(f"{agent.name} serves no adapter, so there is none to roll back")
            if self.busy_with() == agent.name:  # that cycle builds on it, or is testing it
                await self.stop()
            successor = agent.adapters.serving(without=withdrawn).gguf
            await self._cycle.swap(
                agent, successor, RolledBack(agent=agent.name, adapter=withdrawn)
            )
        return {"rolled_back": withdrawn, "adapter": agent.adapters.serving().adapter}

    async def schedule(
        self, period: float = QUIET_SECONDS, clock: Callable[[], float] = time.time
    ) -> None:
        """Waits for a lull, so as not to train on half of an import; but not for ever."""
        earlier: dict[str, int] = {}
        put_off: dict[str, int] = dict.fromkeys(self._agents, 0)
        head, active = -1, clock()
        while True:
            await asyncio.sleep(period)
            if head != self._cycle.log.head.seq:
                head, active = self._cycle.log.head.seq, clock()
            for name, agent in self._agents.items():
                backlog = self._reader.cycles.backlog(name, agent.adapters.base)
                lull, earlier[name] = earlier.get(name) == backlog.graded, backlog.graded
                unfinished = await self._unfinished(agent)
                if self.busy_with() or self._held.locked():
                    continue
                if unfinished:
                    self._start(agent, unfinished)
                elif is_due(backlog, self._cycle.config.train, clock()):
                    put_off[name] += 1
                    if lull or put_off[name] > 20:
                        put_off[name] = 0
                        self.start(agent)
                elif clock() - active >= IDLE_SECONDS:
                    self._use_the_lull(agent, clock())

    def _use_the_lull(self, agent: Agent, now: float) -> None:
        """It practises only if its owner has given it a `practice` table."""
        spec, last = (
            agent.prompter.spec,
            functools.partial(self._reader.cycles.last_sitting, agent.name),
        )
        if spec.practice and 0 < spec.practice.every_hours * 3600 <= now - last("practice"):
            self.practise(agent)
        elif 0 < spec.evolve.every_hours * 3600 <= now - last("evolution"):
            self.evolve(agent)

    async def _unfinished(self, agent: Agent) -> Work | None:
        async def measure(report: OnProgress) -> Verdict:
            archived = await self._evolver.measure(agent, report)
            return Verdict("its knowledge was measured again", archived=archived)

        await agent.memory.current()
        if (run := self.runs.get(agent.name)) and run.error:
            return None  # or what is broken would be tried for ever
        if candidate := await self._unsettled(agent):
            return functools.partial(self._cycle.judge, agent, candidate)
        if self._cycle.apprenticeship.interrupted(agent):
            return functools.partial(self._cycle.run, agent, None)
        if agent.adapters.serving().adapter in agent.memory.versions.unmeasured:
            return measure
        return (
            functools.partial(self._cycle.gauge, agent) if await confidence_is_due(agent) else None
        )

    async def _unsettled(self, agent: Agent) -> Trained | None:
        """A candidate whose gate was interrupted, or a provisional one with new tasks to face."""
        adapters, serving = agent.adapters.all(), agent.adapters.serving().adapter
        for adapter in adapters:
            trained = adapter.trained
            if adapter is adapters[-1] and adapter.state == "candidate":
                current = trained.parent == serving or "job" in trained.report
                return trained if current and trained.base == agent.adapters.base else None
            if adapter.id == serving and adapter.verdict and adapter.verdict.provisional:
                held_out = len((await agent.memory.current()).held_out())
                if held_out >= adapter.verdict.held_out + RETEST_AFTER:
                    return trained
        return None

    def _start(self, agent: Agent, work: Work) -> asyncio.Task[None]:
        if busy := self.busy_with():
            raise Conflict(f"a cycle of {busy} is under way: `habitd status` shows how far it is")
        if self._held.locked():
            raise Conflict("a rollback or an erasure is under way: try again in a few seconds")
        run = self.runs[agent.name] = Run()

        async def watched() -> None:
            logger.info("cycle started", agent=agent.name)
            try:
                run.verdict = await work(run.report)
                logger.info(
                    "cycle ended",
                    agent=agent.name,
                    promoted=run.verdict.promoted,
                    reason=run.verdict.reason,
                )
            except asyncio.CancelledError:
                run.error = "the cycle was stopped"
                raise
            except Exception as error:
                run.error = str(error) or repr(error)
                logger.error(
                    "cycle failed: `habitd status` says why",
                    agent=agent.name,
                    cause=error,
                    exc_info=not isinstance(error, HabitError),
                )

        self._current = agent.name, asyncio.create_task(watched())
        return self._current[1]
