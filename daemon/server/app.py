"""`Core`: all parts that use the data folder, and their loops. The CLI opens one too."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    suppress,
)
from dataclasses import asdict, dataclass
from typing import Any

import structlog

from habitd.daemon.agent.agent import Agent, AgentRegistry
from habitd.daemon.agent.mentors import Mentors
from habitd.daemon.background import running
from habitd.daemon.config.schema import Config
from habitd.daemon.evaluation.online import OnlineAccuracy
from habitd.daemon.learning.reflection.reviewer import Reviewer
from habitd.daemon.learning.scheduler import Scheduler
from habitd.daemon.learning.services import Services, Trainer
from habitd.daemon.learning.sharing import sharing_the_gpu
from habitd.daemon.learning.trainer_process import run_trainer
from habitd.daemon.memory.projection import Projection
from habitd.daemon.models import runtime as real_runtime
from habitd.daemon.models.llama.supervisor import START_SECONDS
from habitd.daemon.models.runtime import Runtime
from habitd.daemon.server.erasure import Eraser
from habitd.daemon.server.renaming import Renamer
from habitd.daemon.server.unused import Unused
from habitd.daemon.tasks.advice import Advice
from habitd.daemon.tasks.cascade.registry import Cascades
from habitd.daemon.tasks.intake import Intake
from habitd.daemon.tasks.worker import Workers
from habitd.daemon.tools.registry import Toolboxes
from habitd.store.crashes import CrashGuard
from habitd.store.errors import HabitError, Unavailable
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader

logger = structlog.get_logger()

INDEXING_PATIENCE = 30  # seconds
FIRST_RETRY, LATER_RETRIES, LONGEST_RETRY = 0.5, 30, 300  # seconds


@dataclass
class Loop:
    """Runs `work` again after each `rest`; with a `log`, only once that has grown.

    A failure is logged, kept as `problem`, and retried after a growing delay.
    """

    name: str
    work: Callable[[], Awaitable[object]]
    rest: float = 0
    log: Log | None = None
    problem: str | None = None

    async def run(self) -> None:
        delay = first = min(max(self.rest, FIRST_RETRY), LONGEST_RETRY)
        while True:
            seen = self.log.head.seq if self.log else 0
            try:
                await self.work()
            except Exception as error:
                self.problem = f"{self.name} is failing: {error}"
                logger.error(f"{self.name} is failing", cause=error, retry_in=delay)
                await asyncio.sleep(delay)
                delay = max(min(delay * 2, LATER_RETRIES), first)
            else:
                self.problem, delay = None, first
                if self.log:
                    await self.log.beyond(seen)
                await asyncio.sleep(self.rest)


class Core:
    def __init__(
        self,
        config: Config,
        folder: Folder,
        log: Log,
        reader: Reader,
        runtime: Runtime,
        toolboxes: Toolboxes,
        trainer: Trainer,
    ) -> None:
        self.config, self.folder, self.log, self.reader = config, folder, log, reader
        self.runtime, self._toolboxes = runtime, toolboxes
        self.agents = AgentRegistry(config, runtime, toolboxes, folder, reader)
        self.projection = Projection(folder, reader, runtime.embedder)
        self.intake = Intake(config, log, reader)
        self.guard = CrashGuard(folder.attempts)
        self.cascades = Cascades(config, self.agents, runtime, log, reader, self.intake)
        self.advice = Advice(config, log, reader, self.intake, self.cascades, runtime.background)
        self.workers = Workers(self.agents, log, reader, runtime.policy, self.guard, self.cascades)
        mentors = Mentors(config, self.cascades.mentor_budgets())
        self.reviewer = Reviewer(self.agents, log, reader, runtime.background, self.guard, mentors)
        self.accuracy = OnlineAccuracy(reader)
        trainer = sharing_the_gpu(trainer, runtime)
        self.services = Services(
            config, folder, runtime, log, reader, self.reviewer, trainer, mentors
        )
        self.scheduler = Scheduler(self.agents, self.services, self.guard)
        self.warning_sources: list[Callable[[], str | None]] = []  # added by the daemon
        loops = (self.intake, self.workers, self.reviewer, self.scheduler)
        self.eraser = Eraser(folder, log, reader, self.agents, self.projection, *loops)
        self.renamer = Renamer(folder, log, reader, self.agents, self.projection, self.eraser)
        self.unused = Unused(folder, reader, self.agents)
        self._answering = [
            Loop(f"answering {name}", worker.answer_waiting, log=log)
            for name, worker in self.workers.items()
        ]
        self._indexing = Loop("indexing", self._index, rest=2, log=log)  # to write in batches

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        config: Config,
        load: Callable[[Config], AbstractAsyncContextManager[Runtime]] = real_runtime.load,
        trainer: Trainer = run_trainer,
        *,
        rebuilding: bool = False,
    ) -> AsyncIterator["Core"]:
        """With `rebuilding`, the views are rebuilt first, and no task is answered."""
        folder = Folder(config.data_dir)
        async with AsyncExitStack() as stack:
            stack.enter_context(folder.locked())
            folder.make_private()
            for leftover in (folder.sandboxes, folder.jobs, folder.scratch, folder.transit):
                shutil.rmtree(leftover, ignore_errors=True)
            log = await stack.enter_async_context(Log.open(folder, redacts=config.redacts))
            if rebuilding:
                await log.rebuild_views()
            reader = stack.enter_context(closing(Reader(folder.log)))
            runtime = await stack.enter_async_context(load(config))
            toolboxes = await stack.enter_async_context(Toolboxes.open(config, folder))
            core = cls(config, folder, log, reader, runtime, toolboxes, trainer)
            stack.callback(core.projection.close)
            stack.push_async_callback(core.cascades.aclose)
            stack.push_async_callback(core.agents.aclose)
            stack.push_async_callback(core.advice.aclose)
            core.renamer.recover()
            await core.eraser.recover()
            await core._load_memories()
            with suppress(Unavailable):  # the purge stays pending
                await core.eraser.finish()
            await core.unused.warn()
            for loop in () if rebuilding else (*core._answering, core._indexing):
                await stack.enter_async_context(running(loop.run()))
            stack.push_async_callback(core.scheduler.stop)
            yield core
            with suppress(Exception):  # as on a full disk; the next start does it
                await core.projection.catch_up()

    async def warm_up(self) -> None:
        """Loads the weights and prefixes, and checks each grammar before a task depends on it."""
        for agent in self.agents.values():
            try:
                probe = agent.prompter.probe(agent.adapters.serving().gguf)
                await self.runtime.policy.prepare(probe)
                await agent.in_service()  # which loads its encoder
            except HabitError as error:
                raise HabitError(f"agent {agent.name}: {error}") from None

    def outages(self) -> list[str]:
        """What keeps tasks from being stored or answered."""
        answering = (loop.problem for loop in self._answering)
        return [*filter(None, (self.log.problem, self.runtime.policy.problem, *answering))]

    def warnings(self) -> list[str]:
        """What is wrong, though tasks are still answered."""
        skipped = [why for one in self.agents.values() for why in one.adapters.serving().skipped]
        skipped += [why for one in self.agents.values() for why in one.adapters.damaged_encoders()]
        parts = (self._indexing, self.projection, self.reviewer, self.eraser)
        failing = [*(part.problem for part in parts), *self.guard.problems.values()]
        failing += [source() for source in (self.folder.shortage, *self.warning_sources)]
        failing += [one.memory.rules.problem for one in self.agents.values()]
        failing += [one.memory.trajectories.unapplied.problem for one in self.agents.values()]
        failing += [*self.unused.problems, *self.cascades.problems()]
        return [*skipped, *filter(None, failing), *self._toolboxes.problems()]

    def is_stuck(self) -> bool:
        """Whether a batch has outlasted every time-out that should have ended it."""
        decoding = max((spec.max_seconds for spec in self.config.agents.values()), default=0)
        calling = max((box.timeout for box in self.config.toolboxes.values()), default=0)
        decoding += max(
            (one.spec.timeout * one.agent.spec.max_steps * 4 for one in self.cascades.values()),
            default=0,
        )
        retrying = START_SECONDS + 4 * self.config.model.timeout
        return any(one.silence() > decoding + calling + retrying for one in self.workers.values())

    async def status(self) -> dict[str, Any]:
        await self.unused.count()
        return {
            "data_dir": str(self.folder.root),
            "model": self.config.served,
            "events": self.log.head.seq,
            "problems": self.outages() + self.warnings(),
            "relayed": self.cascades.relayed(),
            "agents": {name: await self._describe(agent) for name, agent in self.agents.items()},
        }

    async def rebuild(self) -> dict[str, int]:
        await self.log.rebuild_views()
        interactions = await self.projection.rebuild()
        await self._load_memories()
        return {"events": self.log.head.seq, "interactions": interactions}

    async def _load_memories(self) -> None:
        for agent in self.agents.values():
            await agent.memory.load(self.projection)

    async def _index(self) -> None:
        """Copies the log into LanceDB. Each page waits for idle workers, but not for ever."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(INDEXING_PATIENCE):
                    for worker in self.workers.values():
                        await worker.idle.wait()
            for agent in self.agents.values():
                await agent.memory.current()
            if not await self.projection.step():
                if self.unused.problems:
                    await self.unused.count()
                return

    async def _describe(self, agent: Agent) -> dict[str, Any]:
        index, job = await agent.memory.current(), self.scheduler.states.get(agent.name)
        memory, knowledge = agent.memory, agent.memory.knowledge()
        states = [memory.notes.state(note, knowledge) for note in memory.catalogue.notes.values()]
        return {
            "output": agent.spec.output,
            **asdict(self.reader.counts(agent.name)),
            "memories": len(index) + states.count("live"),
            "unused": len(await memory.unused()),
            "held_out": len(index.held_out()),
            "adapter": agent.adapters.serving().adapter,
            "encoder": encoder.id if (encoder := agent.adapters.encoder()) else None,
            "upstream": self.cascades.describe(agent.name),
            "cycle": job and job.for_status(),
        }
