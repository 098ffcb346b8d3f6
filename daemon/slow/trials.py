"""Held-out tasks, put to the model as if they had never been graded."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from habitd.daemon.agent.actor import Actor, Outcome
from habitd.daemon.agent.loop import answer
from habitd.daemon.agent.policy import Policy
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.workbench import Workbench
from habitd.daemon.memory.index import Index
from habitd.daemon.roster import Agent
from habitd.store.experience import Blind, Memory


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    right: bool


class Trials:
    """Keeps recalls and the full path's answers, which the gate and the calibration both need."""

    def __init__(self, agent: Agent, index: Index, policy: Policy) -> None:
        self.agent, self.policy, self._blind = agent, policy, Blind(index.held_out_share)
        fitting = (task for task in index.held_out() if agent.prompter.fits(task.input))
        self.tasks = sorted(fitting, key=lambda task: task.draw)
        self._recalled: dict[int, Recall] = {}
        self._full: dict[tuple[str | None, int], Trial] = {}

    async def recall(self, task: Memory) -> Recall:
        if task.seq not in self._recalled:
            self._recalled[task.seq] = await self.agent.bank.recall(task.input, self._blind)
        return self._recalled[task.seq]

    async def in_full(self, adapter: str | None, tasks: Sequence[Memory]) -> list[Trial]:
        def solve(recall: Recall) -> Awaitable[Outcome]:
            actor = Actor(self.agent.prompter, self.policy, adapter)
            return answer(actor, recall, Workbench(self.agent.kit))

        new = [task for task in tasks if (adapter, task.seq) not in self._full]
        for task, trial in zip(new, await self.run(solve, new), strict=True):
            self._full[adapter, task.seq] = trial
        return [self._full[adapter, task.seq] for task in tasks]

    async def run(
        self, solve: Callable[[Recall], Awaitable[Outcome]], tasks: Sequence[Memory]
    ) -> list[Trial]:
        outcomes = await asyncio.gather(*map(solve, [await self.recall(task) for task in tasks]))
        return [await self.graded(*pair) for pair in zip(outcomes, tasks, strict=True)]

    async def graded(self, outcome: Outcome, task: Memory) -> Trial:
        right = await asyncio.to_thread(self.agent.form.same, outcome.output, task.answer)
        return Trial(outcome, right)
