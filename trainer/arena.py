"""Where a rollout is tried and checked: in the sandbox, or against a verified answer."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path as Folder

from habitd.daemon.agent.advisors import Advisor
from habitd.daemon.agent.generate import Actor, next_turn
from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.agent.rollout import Episode, Label, calls_of, label_steps, play
from habitd.daemon.config.job import TrainingJob
from habitd.daemon.outputs.metrics import metric_for
from habitd.daemon.tools.sandbox import Sandbox, Trace
from habitd.store.experience import Memory
from habitd.store.records import Step


@dataclass(frozen=True)
class Attempt:
    solved: bool
    pasts: Sequence[Sequence[Step]]  # the steps before each move
    played: Episode | None = None


class Arena:
    def __init__(self, job: TrainingJob, folder: Folder, stack: AsyncExitStack) -> None:
        self._job, self._folder, self._stack = job, folder, stack
        self._sandbox: Sandbox | None = None
        self._solution = Trace(())
        self._metric = metric_for(job.spec)

    async def admit(self, task: Memory) -> bool:
        """Makes it the task at hand, unless the environment has changed too much since."""
        if not (setting := self._job.setting):
            return True
        if not self._sandbox:
            opening = Sandbox.open(setting, self._folder)
            self._sandbox = await self._stack.enter_async_context(opening)
        if not task.invention or task.invention.world not in self._sandbox.profile.worlds:
            return False
        calls = calls_of(self._job.spec, task)
        self._solution = await self._sandbox.replay(task.invention.world, calls)
        return self._solution.sound

    async def attempt(self, actor: Actor, context: PromptContext, task: Memory) -> Attempt:
        if self._sandbox and task.invention:
            played = await play(actor, context, self._sandbox, task.invention.world)
            pasts = [played.trace.steps[:move] for move in range(len(played.turns))]
            return Attempt(played.solves(self._solution), pasts, played)
        # No real call is made again: it gets their results, and gives the answer.
        move = await next_turn(actor, context, task.calls)
        return Attempt(
            bool(move.output and self._metric(move.output, task.answer) == 1), [task.calls]
        )

    async def labels(
        self, task: Memory, attempt: Attempt, judge: Advisor, heard: Callable[[Label], None]
    ) -> Sequence[Label]:
        if not attempt.played or not self._job.spec.practising.attribute:
            return [None] * len(attempt.pasts)
        return await label_steps(task.input, attempt.played, self._solution, judge, heard)
