"""Held-out tasks, put to the model as if they had never been graded."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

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
        actor = Actor(self.agent.prompter, self.policy, adapter)
        new = [task for task in tasks if (adapter, task.seq) not in self._full]
        # Tools give what they gave then: the world has moved on, and must not be changed again.
        benches = [Workbench(self.agent.kit, recorded=task.calls) for task in new]
        recalls = [await self.recall(task) for task in new]
        outcomes = await asyncio.gather(*map(partial(answer, actor), recalls, benches))
        for task, outcome, bench in zip(new, outcomes, benches, strict=True):
            right = (await self.graded(outcome, task)).right and bench.faithful
            self._full[adapter, task.seq] = Trial(outcome, right)
        return [self._full[adapter, task.seq] for task in tasks]

    async def run(
        self, solve: Callable[[Recall], Awaitable[Outcome]], tasks: Sequence[Memory]
    ) -> list[Trial]:
        outcomes = await asyncio.gather(*map(solve, [await self.recall(task) for task in tasks]))
        return [await self.graded(*pair) for pair in zip(outcomes, tasks, strict=True)]

    async def graded(self, outcome: Outcome, task: Memory) -> Trial:
        right = await asyncio.to_thread(self.agent.form.same, outcome.output, task.answer)
        return Trial(outcome, right)
