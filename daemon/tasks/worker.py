"""The fast loop: a worker for each agent takes its tasks from the log, and logs their answers."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from itertools import takewhile

import structlog
from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent, AgentRegistry
from habitd.daemon.agent.router import answer
from habitd.daemon.agent.routes import Outcome, Query
from habitd.daemon.agent.streaming import Listener
from habitd.daemon.models.base import BATCH, Policy, StopReason
from habitd.daemon.tasks.cascade.cascade import Cascade
from habitd.daemon.tasks.live import LiveTask, after_calls, answered
from habitd.store.crashes import CrashGuard
from habitd.store.errors import HabitError, NotFound, Unavailable
from habitd.store.events import Answered, ChatContext, Continued
from habitd.store.experience import Task
from habitd.store.log import Log
from habitd.store.outputs import Text
from habitd.store.reader import Reader
from habitd.store.records import Step

logger = structlog.get_logger()

STOPPING = "habitd is stopping or reloading"


class Worker:
    """Answers one agent's tasks, and logs them in order. It waits for no other agent."""

    def __init__(
        self,
        agent: Agent,
        log: Log,
        reader: Reader,
        policy: Policy,
        guard: CrashGuard,
        cascade: Cascade | None = None,
    ) -> None:
        self.on_answer: Callable[[Task], None] = lambda _: None
        self.idle = asyncio.Event()
        self.idle.set()
        self._agent, self._log, self._reader, self._policy = agent, log, reader, policy
        self._guard, self._cascade = guard, cascade
        self._busy = asyncio.Lock()  # held for each batch, chat round or pause
        self._outage: Unavailable | None = None
        self._given_up: set[str] = set()  # the guard's work, until a later task is answered
        self._stopping = False  # no batch starts any more
        self._stopped = False  # and the last one has ended, or was given up on
        self._progress: float | None = None  # when the current batch last made progress
        self._wakeups = defaultdict[str, asyncio.Event](asyncio.Event)  # by the task waited for
        self._listeners: dict[str, Listener] = {}  # by task

    async def answer_waiting(self) -> None:
        """Answers until no task waits. An outage is raised, and leaves its tasks waiting."""
        self._outage = None
        try:
            while await self._answer_batch():
                pass
        except Unavailable as error:
            self._outage = error
            self._wake(*self._wakeups)
            raise
        finally:
            self.idle.set()

    async def finished(self, id: str, *, outwait_outages: bool = False) -> Task:
        """Waits for a logged task's answer."""
        task = first = self._reader.task(self._agent.name, id)
        while task and first and task.seq == first.seq:  # an erased task's id can be used again
            if task.state != "waiting":
                return task
            if (outage := STOPPING if self._stopped else self._outage) and not outwait_outages:
                raise Unavailable(f"{outage}. Task {id} is stored: ask again with that id")
            await self._wakeups[id].wait()
            task = self._reader.task(self._agent.name, id)
        raise NotFound("the task was erased")

    @contextmanager
    def listening(self, id: str, listener: Listener | None) -> Iterator[None]:
        """In the block, the task's text goes to its first listener while the model writes it."""
        first = listener and self._listeners.setdefault(id, listener) is listener
        try:
            yield
        finally:
            if first:
                del self._listeners[id]

    async def continue_chat(
        self,
        task: Task,
        chat: ChatContext,
        listener: Listener | None = None,
        due: Outcome | None = None,
    ) -> Outcome:
        """Answers a task's tool results, unless that answer is already `due`.

        Nothing is logged before the answer, as the caller can ask again.
        """
        if self._stopping:
            raise Unavailable(STOPPING)
        # As the first round had it, and as it may be cached on disk.
        chat = chat.model_copy(update={"system": self._agent.as_stored(chat.system)})
        query, deployment = await after_calls(self._agent, task.input, chat, self._reader)
        async with self._busy:
            query = self._with_listener(query, listener)
            outcome = due or await answer(query, deployment, self._policy)
            self._agent.as_stored.check_call(outcome.output)
            if self._reader.task(task.agent, task.id):  # unless it was erased meanwhile
                partial = None if outcome.partial is None else Text(outcome.partial)
                output = outcome.output or partial
                said = Continued(agent=task.agent, id=task.id, step=chat.steps[-1], output=output)
                others = ({"step": step, "output": None} for step in self._unlogged(task, chat))
                await self._log.append(*(said.model_copy(update=one) for one in others), said)
        return outcome

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Lets the current batch end, and starts no other meanwhile."""
        async with self._busy:
            try:
                yield
            finally:
                self._wake(*self._wakeups)  # their tasks may have been erased

    async def stop(self, patience: float) -> None:
        """Lets the current batch end, as a tool call that is cut off has an unknown outcome."""
        self._stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(patience), self._busy:
                pass
        self._stopped = True
        self._wake(*self._wakeups)

    def silence(self) -> float:
        """The seconds for which the current batch has run without logging an answer."""
        return 0 if self._progress is None else time.monotonic() - self._progress

    async def _answer_batch(self) -> bool:
        """Returns whether a task was waiting.

        Tasks with side effects run one at a time, as do those that were in hand at a crash.
        """
        most = 1 if self._agent.actions.acts else BATCH
        async with self._busy:
            if self._stopping or not (tasks := self._reader.waiting(self._agent.name, most)):
                return False
            self.idle.clear()
            if self._guard.suspects(_work(tasks[0])):
                async with self._guard.alone:
                    await self._answer(tasks[:1])
            else:
                await self._answer(
                    [*takewhile(lambda t: not self._guard.suspects(_work(t)), tasks)]
                )
        return True

    async def _answer(self, tasks: list[Task]) -> None:
        start = self._progress = time.monotonic()
        runs: list[asyncio.Task[Answered]] = []
        with self._guard.attempt(*map(_work, tasks)):
            try:
                # All are recalled first, so that the policy then decodes them together.
                prepared = await asyncio.gather(*map(self._prepare, tasks), return_exceptions=True)
                runs = [asyncio.create_task(run) for run in map(self._run, tasks, prepared)]
                for task, run in zip(tasks, runs, strict=True):
                    await self._log.append(event := await run)
                    self._progress = time.monotonic()
                    if not event.error:
                        self._clear_problems()
                    self._wake(task.id)
                    self.on_answer(task)
                    ms = round(1000 * (self._progress - start))
                    logger.debug(
                        "answered", agent=task.agent, id=task.id, ms=ms, ok=not event.error
                    )
            finally:
                self._progress = None
                for run in runs:
                    run.cancel()
                await asyncio.gather(*runs, return_exceptions=True)

    async def _prepare(self, task: Task) -> LiveTask:
        what = f"a task of {task.agent} (event {task.seq})"
        if reason := self._guard.gives_up(_work(task), what):
            self._given_up.add(_work(task))
            raise HabitError(reason)
        return await LiveTask.prepare(self._agent, task, self._log, self._reader)

    async def _run(self, task: Task, live: LiveTask | BaseException) -> Answered:
        try:
            if isinstance(live, BaseException):
                raise live
            cascade, as_stored = self._cascade, self._agent.as_stored
            if not cascade:  # which may put upstream's answer in the place of the model's
                query = self._with_listener(live.query, self._listeners.get(task.id))
                live = replace(live, query=query)
            event = await (cascade.answer(live) if cascade else live.answer(self._policy))
            if event.output:
                as_stored.check_call(as_stored.answer(event.output, live.query.prompter.format))
            return event
        except Unavailable:
            raise
        except Exception as error:  # a task that cannot be answered must not block those behind it
            if not isinstance(error, HabitError):
                logger.exception("a task failed", agent=task.agent, id=task.id)
            failed = Outcome(stop=StopReason.FAILED, error=str(error) or repr(error))
            adapter = self._agent.adapters.serving().adapter
            return answered(self._agent, task, failed).model_copy(update={"adapter": adapter})

    def _unlogged(self, task: Task, chat: ChatContext) -> Iterator[Step]:
        """The results before the last that the log lacks. A round may have been sent twice."""
        rounds = self._reader.continuations(task.agent, task.id)
        logged = Counter(one.step.model_dump_json() for one in rounds)
        for step in chat.steps[:-1]:
            logged[key := self._agent.as_stored(step).model_dump_json()] -= 1
            if logged[key] < 0:
                yield step

    def _with_listener(self, query: Query, listener: Listener | None) -> Query:
        """With `redact`, only the whole text shows what is a secret."""
        return query if self._agent.spec.redact else replace(query, listener=listener)

    def _clear_problems(self) -> None:
        while self._given_up:
            self._guard.problems.pop(self._given_up.pop(), None)

    def _wake(self, *ids: str) -> None:
        for id in ids:
            if wakeup := self._wakeups.pop(id, None):
                wakeup.set()


class Workers(dict[str, Worker]):
    """Each agent's worker, by the agent's name."""

    def __init__(
        self,
        agents: AgentRegistry,
        log: Log,
        reader: Reader,
        policy: Policy,
        guard: CrashGuard,
        cascades: Mapping[str, Cascade],
    ) -> None:
        super().__init__(
            {
                name: Worker(one, log, reader, policy, guard, cascades.get(name))
                for name, one in agents.items()
            }
        )
        self._reader = reader

    async def finished(self, agent: str, id: str, *, outwait_outages: bool = False) -> Task:
        """Waits for a task's answer. An agent that left the config may have answers to send."""
        if worker := self.get(agent):
            return await worker.finished(id, outwait_outages=outwait_outages)
        if not (task := self._reader.task(agent, id)):
            raise NotFound("the task was erased")
        return task

    @asynccontextmanager
    async def paused(self, agents: Collection[str]) -> AsyncIterator[None]:
        """The longest silent goes first, so that the others work on while its tool hangs."""
        async with AsyncExitStack() as stack:
            for name in sorted(self.keys() & agents, key=lambda name: -self[name].silence()):
                await stack.enter_async_context(self[name].paused())
            yield

    async def stop(self, patience: float) -> None:
        await asyncio.gather(*(worker.stop(patience) for worker in self.values()))


def _work(task: Task) -> str:
    return f"task-{task.seq}"


def result(task: Task) -> dict[str, JsonValue]:
    """The reply to a task's sender. An imported example never ran, and gives its own answer."""
    episode = task.episode or Answered(
        agent=task.agent, id=task.id, output=task.expected, confidence=1
    )
    fields = episode.model_dump(include={"id", "output", "confidence", "unsure", "adapter"})
    fields["memories"] = list(episode.picked)
    fields["route"] = episode.route if task.episode else "remembered"
    if episode.fallback:
        fields["fallback"] = True
    if episode.error:
        fields["error"] = episode.error
    return fields
