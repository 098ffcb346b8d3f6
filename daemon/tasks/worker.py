"""The fast loop: recall, answer, log. Tasks are taken from the log, so a restart forgets none."""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

import structlog
from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent, AgentRegistry
from habitd.daemon.agent.conversation import for_caller, go_on
from habitd.daemon.agent.generate import Actor, Outcome
from habitd.daemon.background import BackgroundPauser
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import BATCH, Policy
from habitd.daemon.tasks.live import attempt, record
from habitd.store.errors import HabitError, NotFound, Unavailable
from habitd.store.events import Answered, ChatContext, Continued
from habitd.store.experience import Task
from habitd.store.log import Log
from habitd.store.reader import Reader

logger = structlog.get_logger()


class Workers:
    def __init__(
        self,
        agents: AgentRegistry,
        log: Log,
        reader: Reader,
        policy: Policy,
        pauser: BackgroundPauser,
    ) -> None:
        self._agents, self._log, self._reader = agents, log, reader
        self._policy, self._pauser = policy, pauser
        self.turn = asyncio.Lock()  # held for each batch
        self.on_answer: Callable[[Task], None] = lambda _: None
        self._outage: Unavailable | None = None
        self._stopped: Unavailable | None = None
        self._progress: float | None = None  # when the batch in hand last got anywhere
        self._acting = asyncio.Lock()

    async def answer_waiting(self) -> None:
        """An outage is no task's result: it is raised, and the task stays waiting."""
        self._outage = None
        if not self._reader.waiting(self._agents, 1):
            return
        try:
            with self._pauser.applied():
                while await self._answer_batch():
                    pass
        except Unavailable as error:
            self._outage = error
            raise

    async def stop(self, patience: float) -> None:
        """Lets the batch in hand end, as a tool's call that is cut off has an unknown outcome."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.turn.acquire(), patience)
        self._stopped = Unavailable("habitd is stopping or reloading")

    async def go_on(self, agent: Agent, task: Task, framing: ChatContext) -> Outcome:
        """A further round of an answered task. Its caller holds all of it, and can ask again."""
        if self._stopped:
            raise self._stopped
        prompter = for_caller(agent.prompter, framing).situated(task.input, framing.earlier, ())
        async with self.turn:
            with self._pauser.applied():
                outcome = await go_on(Actor(prompter, self._policy), task.input, framing)
            if self._reader.task(agent.name, task.id):  # unless it was erased meanwhile
                said = {"step": framing.steps[-1], "output": outcome.output or outcome.partial}
                await self._log.append(Continued(agent=agent.name, id=task.id, **said))
        return outcome

    def silence(self) -> float:
        """The seconds for which a batch has been in hand, with no answer logged."""
        return 0 if self._progress is None else time.monotonic() - self._progress

    async def finished(self, agent: str, id: str, *, outwait_outages: bool = False) -> Task:
        """Waits for a logged task's answer."""
        while True:
            seen, task = self._log.head.seq, self._reader.task(agent, id)
            if not task:
                raise NotFound("the task was erased")
            if task.state != "waiting":
                return task
            if (outage := self._stopped or self._outage) and not outwait_outages:
                raise Unavailable(f"{outage}. Task {id} is stored: ask again with that id")
            with suppress(TimeoutError):
                async with asyncio.timeout(0.25):
                    await self._log.beyond(seen)

    async def _answer_batch(self) -> bool:
        async with self.turn:
            if tasks := self._reader.waiting(self._agents, BATCH):
                await self._answer(tasks)
        return bool(tasks)

    async def _answer(self, tasks: list[Task]) -> None:
        """At the same time, so that the policy decodes them together; but logged in order."""
        start = self._progress = time.monotonic()
        recalling = (self._agents[task.agent].memory.recall(task.input) for task in tasks)
        recalls = await asyncio.gather(*recalling, return_exceptions=True)
        runs = [asyncio.create_task(self._run(*pair)) for pair in zip(tasks, recalls, strict=True)]
        try:
            for task, run in zip(tasks, runs, strict=True):
                await self._log.append(episode := await run)
                self._progress = time.monotonic()
                self.on_answer(task)
                ms = round(1000 * (time.monotonic() - start))
                logger.debug(
                    "answered", agent=episode.agent, id=episode.id, ms=ms, ok=not episode.error
                )
        finally:
            self._progress = None
            for run in runs:
                run.cancel()
            await asyncio.gather(*runs, return_exceptions=True)

    async def _run(self, task: Task, recall: Recall | BaseException) -> Answered:
        agent = self._agents[task.agent]
        try:
            if isinstance(recall, BaseException):
                raise recall
            # Side effects happen in the order of their tasks.
            async with self._acting if agent.prompter.actions.acts else nullcontext():
                return await attempt(agent, task, recall, self._policy, self._log, self._reader)
        except Unavailable:
            raise
        except Exception as error:  # a task that cannot be answered must not block those behind it
            if not isinstance(error, HabitError):
                logger.exception("a task failed", agent=task.agent, id=task.id)
            failed = Outcome(error=str(error) or repr(error))
            return record(agent, task, failed, adapter=agent.adapters.serving().adapter)


def result(task: Task) -> dict[str, JsonValue]:
    """What the sender gets. An imported example was never run, and answers with what it holds."""
    episode = task.episode or Answered(
        agent=task.agent, id=task.id, output=task.expected, confidence=1
    )
    fields = episode.model_dump(include={"id", "output", "confidence", "unsure", "adapter"})
    fields["memories"] = list(episode.picked)
    if episode.error:
        fields["error"] = episode.error
    return fields
