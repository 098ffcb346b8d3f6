"""Held-out tasks, put to the model as if they had never been graded."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from habitd.daemon.agent.loop import Outcome, answer
from habitd.daemon.agent.policy import Policy
from habitd.daemon.agent.recall import Recall
from habitd.daemon.memory.index import Index
from habitd.daemon.roster import Agent
from habitd.store.experience import Memory


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    right: bool


class Trials:
    """Keeps the full path's answers, which the gate and the calibration both need."""

    def __init__(self, agent: Agent, index: Index, policy: Policy) -> None:
        self.agent, self.policy, self.recall = agent, policy, index.blindfolded()
        fitting = (task for task in index.held_out() if agent.prompter.fits(task.input))
        self.tasks = sorted(fitting, key=lambda task: task.draw)
        self._full: dict[tuple[str | None, int], Trial] = {}

    async def in_full(self, adapter: str | None, tasks: Sequence[Memory]) -> list[Trial]:
        def solve(input: str, recall: Recall) -> Awaitable[Outcome]:
            return answer(self.agent.prompter, self.policy, input, recall, adapter)

        new = [task for task in tasks if (adapter, task.seq) not in self._full]
        for task, trial in zip(new, await self.run(solve, new), strict=True):
            self._full[adapter, task.seq] = trial
        return [self._full[adapter, task.seq] for task in tasks]

    async def run(
        self, solve: Callable[[str, Recall], Awaitable[Outcome]], tasks: Sequence[Memory]
    ) -> list[Trial]:
        outcomes = await asyncio.gather(*(solve(task.input, self.recall(task)) for task in tasks))
        return [await self.graded(*pair) for pair in zip(outcomes, tasks, strict=True)]

    async def graded(self, outcome: Outcome, task: Memory) -> Trial:
        right = await asyncio.to_thread(self.agent.form.same, outcome.output, task.answer)
        return Trial(outcome, right)
