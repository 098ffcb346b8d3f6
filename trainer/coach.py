"""GRPO: which task comes next, and what its rollouts teach."""

import asyncio
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path as Folder
from typing import TypeVar

import torch
from pydantic import JsonValue

from habitd.daemon.agent.advisors import LocalAdvisor, Mentor
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.agent.rollout import Label
from habitd.daemon.config.job import Example, StageTask, TrainingJob
from habitd.daemon.memory.recall import Recall
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.trainer.advantages import promise, step_advantages
from habitd.trainer.arena import Arena
from habitd.trainer.groups import Rollout, roll_out
from habitd.trainer.grpo import UPDATES, Rated
from habitd.trainer.losses import Exercise
from habitd.trainer.prompts import TokenPrompter
from habitd.trainer.sampler import Sampler
from habitd.trainer.student import Student

_COUNTED = (
    *("groups", "rollouts", "guided", "solved", "updates"),
    *("judged", "masked", "widened_tokens", "contrasted"),
)

T = TypeVar("T", Example, StageTask)


@dataclass(frozen=True)
class Group:
    rollouts: Sequence[Rollout] = ()
    rated: Sequence[Sequence[Rated]] = ()  # none if the rollouts were all as good as each other


class Coach:
    """A failure of the sandbox ends this stage, and not the training."""

    def __init__(
        self,
        job: TrainingJob,
        student: Student,
        prompter: TokenPrompter,
        sampler: Sampler,
        folder: Folder,
        rng: random.Random,
    ) -> None:
        self.counts = Counter[str]()
        self._job, self._student, self._prompter = job, student, prompter
        self._sampler, self._rng = sampler, rng
        self._tasks = {example.memory.seq: example for example in job.reinforced}
        self._known = {prompter.format.choice(example.memory.answer) for example in job.examples}
        self._solved, self._tried = Counter[object](), Counter[object]()
        self._stopped: str | None = None
        self._again: list[Sequence[Sequence[Rated]]] = []
        self._runner, self._stack = asyncio.Runner(), AsyncExitStack()
        self._arena = Arena(job, folder, self._stack)
        self._mentor: Mentor | None = None
        self._reference: list[torch.Tensor] = []

    @property
    def ready(self) -> bool:
        return bool(self._tasks and not self._stopped)

    def close(self) -> None:
        self._runner.run(self._stack.aclose())
        self._runner.close()

    def describe(self) -> dict[str, JsonValue]:
        counts: dict[str, JsonValue] = {name: self.counts[name] for name in _COUNTED}
        mentor = {"mentor": self._mentor.report().model_dump()} if self._mentor else {}
        return counts | {"stopped": self._stopped} | mentor

    def exercises(self) -> Sequence[Sequence[Exercise]]:
        """For one step."""
        if not self._again:
            self._sampler.refresh()
            rated = self.group(self.choose([*self._tasks.values()]).memory).rated
            self._again = [rated] * (UPDATES if rated else 0)
        self.counts["updates"] += bool(self._again)
        return self._again.pop() if self._again else []

    def choose(self, tasks: Sequence[T]) -> T:
        """There is time for few groups, so a task is judged by those of its kind."""
        kinds = [*dict.fromkeys(_kind(task.memory) for task in tasks)]
        [kind] = self._rng.choices(kinds, [promise(self._solved[k], self._tried[k]) for k in kinds])
        return self._rng.choice([task for task in tasks if _kind(task.memory) == kind])

    def context(self, task: Memory) -> PromptContext:
        return PromptContext(Recall.of_nothing(task.input, self._known))

    def group(self, task: Memory, knowledge: PromptContext | None = None) -> Group:
        """Knowledge stays in the prompts that are trained, as it does in service."""
        try:
            if self.ready and task.seq in self._tasks:
                return self._runner.run(self._group(task, knowledge))
        except HabitError as error:
            self._stopped = str(error)
        return Group()

    async def _group(self, task: Memory, knowledge: PromptContext | None) -> Group:
        if not self._reference:
            self._reference = self._student.snapshot()
            self._mentor = await self._stack.enter_async_context(Mentor.open(self._job.mentor))
        if not await self._arena.admit(task):
            del self._tasks[task.seq]
            return Group()

        aid, example = knowledge or self.context(task), self._tasks[task.seq]
        if not knowledge and self._job.spec.practising.navigate:
            aid = replace(aid, shown=example.shown, notes=example.notes)
        group = await roll_out(
            task, aid, self._prompter, self._sampler, self._arena, strip=not knowledge
        )
        rewards = [one.attempt.solved for one in group]
        self._solved[_kind(task)] += sum(rewards)
        self._tried[_kind(task)] += len(group)
        guided = sum(one.guided for one in group)
        self.counts.update(groups=1, rollouts=len(group), guided=guided, solved=sum(rewards))

        judge = self._mentor or LocalAdvisor(
            Actor(self._prompter, self._sampler.base_policy(self._prompter.template))
        )
        marks = (self._arena.labels(task, one.attempt, judge, self._heard) for one in group)
        advantages = step_advantages([*map(float, rewards)], await asyncio.gather(*marks))
        telling = any(abs(advantage) > 1e-3 for run in advantages for advantage in run)
        return Group(group, self._rated(group, advantages) if telling else ())

    def _heard(self, verdict: Label) -> None:
        self.counts["masked" if verdict is None else "judged"] += 1

    def _rated(
        self, group: Sequence[Rollout], advantages: Sequence[Sequence[float]]
    ) -> list[list[Rated]]:
        old = iter(self._student.scores([one.drawn for one in group if one.drawn]))
        with self._student.as_of(self._reference):
            reference = iter(self._student.scores([one.trained for one in group if one.trained]))
        return [
            [
                Rated(path, advantage, one.guided, next(old), next(reference), self.counts)
                for path, advantage in zip(one.trained, run, strict=False)
            ]
            for one, run in zip(group, advantages, strict=True)
        ]


def _kind(task: Memory) -> object:
    """How it was invented, and about how long its solution is."""
    return task.invention and task.invention.way, len(task.calls), len(str(task.answer.value)) // 40
