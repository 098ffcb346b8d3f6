"""The slow loop: runs one job at a time, when it is asked for or due."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager

import structlog

from habitd.daemon.agent.agent import Agent, AgentRegistry
from habitd.daemon.config.job import Progress
from habitd.daemon.config.schema import Train
from habitd.daemon.learning import jobs
from habitd.daemon.learning.promotion import swap
from habitd.daemon.learning.results import JobState
from habitd.daemon.learning.services import Services
from habitd.store.crashes import CrashGuard
from habitd.store.cycles import Backlog
from habitd.store.errors import Conflict, HabitError
from habitd.store.events import RolledBack

logger = structlog.get_logger()

QUIET_SECONDS = 30.0  # without feedback, before a cycle that is due starts
MOST_DELAYS = 20  # of that length, for a cycle that is due while feedback keeps coming
IDLE_SECONDS = 600  # without a task or feedback, before practice or evolving starts by itself


def is_due(backlog: Backlog, settings: Train, now: float) -> bool:
    """Early on, a cycle is due whenever the graded tasks have doubled, as each then adds much."""
    early = max(settings.first_after, backlog.earlier) if settings.first_after else math.inf
    enough = settings.after_feedback > 0 and backlog.graded >= min(settings.after_feedback, early)
    late = 0 < settings.every_hours * 3600 <= now - backlog.since
    pause = 3600 * min(2 ** (backlog.failures - 1), 24) if backlog.failures else 0
    wanted = backlog.owed or enough or (late and backlog.graded > 0)
    return wanted and now >= backlog.failed_at + pause


class Scheduler:
    def __init__(self, agents: AgentRegistry, services: Services, guard: CrashGuard) -> None:
        self.states: dict[str, JobState] = {}  # of each agent's latest job
        self._agents, self._services, self._guard = agents, services, guard
        self._current: tuple[str, asyncio.Task[None]] | None = None
        self._held = asyncio.Lock()

    def start(self, agent: Agent, job: jobs.Job) -> asyncio.Task[None]:
        """Starts a job. The returned task never fails: the result or error goes to `states`."""
        if busy := self.busy_with():
            raise Conflict(f"a cycle of {busy} is under way: `habitd status` shows how far it is")
        if self._held.locked():
            raise Conflict("a rollback or an erasure is under way: try again in a few seconds")
        self.states[agent.name] = JobState()
        self._current = agent.name, asyncio.create_task(self._run(agent, job))
        return self._current[1]

    async def schedule(
        self, period: float = QUIET_SECONDS, clock: Callable[[], float] = time.time
    ) -> None:
        """Starts due jobs, for ever. A cycle waits for a pause, so as not to split an import."""
        log, reader = self._services.log, self._services.reader
        graded, delays = dict[str, int](), Counter[str]()
        head, active = -1, clock()
        last: dict[str, jobs.Job] = {}  # that was started here, by agent
        while True:
            await asyncio.sleep(period)
            if head != log.head.seq:
                head, active = log.head.seq, clock()
            for name, agent in self._agents.items():
                what = f"the jobs of {name} (`habitd train {name}` tries again)"
                if self._guard.gives_up(f"job-{name}", what):
                    continue
                backlog = reader.cycles.backlog(name, agent.adapters.base)
                quiet, graded[name] = graded.get(name) == backlog.graded, backlog.graded
                job = await self._unfinished(agent)
                if self.busy_with() or self._held.locked():
                    continue
                # An open test gets one look before a cycle, and cannot put it off for ever.
                looked = isinstance(last.get(name), jobs.GateJob)
                may_train = not job or (looked and isinstance(job, jobs.GateJob))
                if may_train and is_due(backlog, self._services.config.train, clock()):
                    delays[name] += 1
                    if quiet or delays[name] > MOST_DELAYS:
                        job, delays[name] = jobs.TrainJob(), 0
                elif not job and clock() - active >= IDLE_SECONDS:
                    job = jobs.for_idle_time(reader, agent, clock())
                if job:
                    last[name] = job
                    self.start(agent, job)

    def busy_with(self) -> str | None:
        """The agent whose job is under way."""
        return self._current[0] if self._current and not self._current[1].done() else None

    async def stop(self) -> None:
        if self._current:
            self._current[1].cancel()
            await asyncio.wait([self._current[1]])  # which lets our own cancellation through

    @asynccontextmanager
    async def held(self, agents: Collection[str] = ()) -> AsyncIterator[None]:
        """Stops a job of these agents, and lets no job start meanwhile."""
        async with self._held:
            if self.busy_with() in agents:
                await self.stop()
            yield

    async def roll_back(self, agent: Agent) -> str:
        """Withdraws the last cycle's adapter and encoder. Returns the id of the first."""
        async with self.held():  # so that no cycle starts from the adapter meanwhile
            if not (withdrawn := agent.adapters.last_change(agent.memory.retriever_in_service())):
                raise Conflict(f"{agent.name} serves no adapter, so there is none to roll back")
            if self.busy_with() == agent.name:  # that cycle builds on it, or is testing it
                await self.stop()
            successor = agent.adapters.serving(without=withdrawn[0]).gguf
            events = (RolledBack(agent=agent.name, adapter=id) for id in withdrawn)
            await swap(self._services, agent, successor, *events)
        return withdrawn[0]

    async def _unfinished(self, agent: Agent) -> jobs.Job | None:
        """The job to take up. After a failed job there is none, as it would only fail again."""
        await agent.memory.current()  # first, as a job may fail meanwhile
        if (state := self.states.get(agent.name)) and state.error:
            return None
        return await jobs.unfinished(self._services.reader, agent)

    async def _run(self, agent: Agent, job: jobs.Job) -> None:
        def update(**changes: object) -> None:
            self.states[agent.name] = self.states[agent.name].model_copy(update=changes)

        def report(progress: Progress) -> None:
            estimate = progress.estimate or self.states[agent.name].estimate
            update(stage=progress.stage, done=progress.done, estimate=estimate)

        log = logger.bind(agent=agent.name, job=type(job).__name__)
        log.info("cycle started")
        try:
            with self._guard.attempt(work := f"job-{agent.name}"):
                update(result=await job.run(self._services, agent, report))
            self._guard.problems.pop(work, None)
            verdict = self.states[agent.name].for_status()["verdict"]
            log.info("cycle ended", promoted=verdict["promoted"], reason=verdict["reason"])
        except asyncio.CancelledError:
            update(error="the cycle was stopped")
            raise
        except Exception as error:
            update(error=str(error) or repr(error))
            unexpected = not isinstance(error, HabitError)
            log.error("cycle failed: `habitd status` says why", cause=error, exc_info=unexpected)
