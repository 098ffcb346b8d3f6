"""The fast loop: recall, answer, log. Tasks are taken from the log, so a restart forgets none."""

import time

import structlog
from pydantic import JsonValue

from habitd.daemon.agent.loop import Outcome, answer
from habitd.daemon.agent.policy import Policy
from habitd.daemon.policy.background import Background
from habitd.daemon.roster import Roster
from habitd.store.errors import HabitError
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

    async def answer_waiting(self) -> None:
        with self._background.held_back():
            while task := self._reader.next_waiting():
                start = time.monotonic()
                episode = await self._run(task)
                await self._log.append(episode)
                ms = round(1000 * (time.monotonic() - start))
                logger.debug("answered", agent=task.agent, id=task.id, ms=ms, ok=not episode.error)

    async def finished(self, agent: str, id: str) -> Task:
        """Waits for a logged task's answer."""
        while True:
            seen, task = self._log.head.seq, self._reader.task(agent, id)
            assert task
            if task.state != "waiting":
                return task
            await self._log.beyond(seen)

    async def _run(self, task: Task) -> Answered:
        adapter = None
        try:
            agent = self._agents[task.agent]
            vector = await agent.bank.embed(task.input)
            recall = (await agent.bank.current()).recall(task.input, vector)
            serving = agent.shelf.serving()
            adapter = serving.adapter
            outcome = await answer(agent.prompter, self._policy, task.input, recall, serving.gguf)
        except HabitError as error:  # a task that cannot be answered must not block those behind it
            outcome = Outcome(error=str(error))
        return Answered(
            agent=task.agent,
            id=task.id,
            output=outcome.output,
            confidence=round(outcome.confidence, 4),
            adapter=adapter,
            offered=outcome.offered,
            picked=outcome.picked,
            error=outcome.error,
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
