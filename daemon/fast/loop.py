"""The fast loop: recall, answer, log. Tasks are taken from the log, so a restart forgets none."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict

import structlog
from pydantic import JsonValue

from habitd.daemon.agent.loop import Outcome, answer
from habitd.daemon.agent.policy import Policy
from habitd.daemon.policy.background import Background
from habitd.daemon.roster import Roster
from habitd.store.errors import HabitError, Unavailable
from habitd.store.events import Answered
from habitd.store.experience import Task
from habitd.store.log import Log
from habitd.store.reader import Reader

logger = structlog.get_logger()


class FastLoop:
    def __init__(
        self, agents: Roster, log: Log, reader: Reader, policy: Policy, background: Background
    ) -> None:
        self._agents, self._log, self._reader = agents, log, reader
        self._policy, self._background = policy, background
        self._outage: Unavailable | None = None

    async def answer_waiting(self) -> None:
        """An outage is no task's result: it is raised, and the task stays waiting."""
        self._outage = None
        with self._background.held_back():
            while task := self._reader.next_waiting(self._agents):
                start = time.monotonic()
                try:
                    await self._log.append(episode := await self._run(task))
                except Unavailable as error:
                    self._outage = error
                    raise
                ms = round(1000 * (time.monotonic() - start))
                logger.debug("answered", agent=task.agent, id=task.id, ms=ms, ok=not episode.error)

    async def finished(self, agent: str, id: str, *, outwait_outages: bool = False) -> Task:
        """Waits for a logged task's answer."""
        while True:
            seen, task = self._log.head.seq, self._reader.task(agent, id)
            assert task
            if task.state != "waiting":
                return task
            if self._outage and not outwait_outages:
                raise Unavailable(f"{self._outage}. Task {id} is stored: ask again with that id")
            with suppress(TimeoutError):
                async with asyncio.timeout(0.25):
                    await self._log.beyond(seen)

    async def _run(self, task: Task) -> Answered:
        agent, adapter = self._agents[task.agent], None
        try:
            vector = await agent.bank.embed(task.input)
            recall = (await agent.bank.current()).recall(task.input, vector)
            serving = agent.shelf.serving()
            adapter = serving.adapter
            outcome = await answer(agent.prompter, self._policy, task.input, recall, serving.gguf)
        except Unavailable:
            raise
        except Exception as error:  # a task that cannot be answered must not block those behind it
            if not isinstance(error, HabitError):
                logger.exception("a task failed", agent=task.agent, id=task.id)
            outcome = Outcome(error=str(error) or repr(error))
        facts = asdict(outcome) | {"confidence": round(outcome.confidence, 4)}
        return Answered(
            agent=task.agent, id=task.id, base=agent.shelf.base, adapter=adapter, **facts
        )


def result(task: Task) -> dict[str, JsonValue]:
    """What the sender gets. An imported example was never run, and answers with what it holds."""
    episode = task.episode or Answered(
        agent=task.agent, id=task.id, output=task.expected, confidence=1
    )
    fields = episode.model_dump(include={"id", "output", "confidence", "adapter"})
    fields["memories"] = list(episode.picked)
    if episode.error:
        fields["error"] = episode.error
    return fields
