"""GRPO in the sandbox: which task comes next, and what its rollouts teach."""

import asyncio
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path as Folder

import torch
from pydantic import JsonValue

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.job import Example, Job
from habitd.daemon.agent.practice.advisors import LocalAdvisor
from habitd.daemon.agent.practice.labels import Label, labels
from habitd.daemon.agent.practice.mentor import Mentor
from habitd.daemon.agent.practice.sandbox import Sandbox, Trace
from habitd.daemon.agent.practice.solutions import calls_of
from habitd.daemon.agent.prompt import Prompter
from habitd.store.errors import HabitError
from habitd.trainer.advantages import promise, step_advantages
from habitd.trainer.groups import Rollout, roll_out
from habitd.trainer.grpo import UPDATES, Rated
from habitd.trainer.sampler import Sampler
from habitd.trainer.student import Student

_COUNTED = (
    "groups",
    "rollouts",
    "guided",
    "solved",
    "updates",
    "judged",
    "masked",
    "widened_tokens",
)


class Coach:
    """A failure of the sandbox ends this stage, and not the training."""

    def __init__(
        self,
        job: Job,
        student: Student,
        prompter: Prompter,
        sampler: Sampler,
        folder: Folder,
        rng: random.Random,
    ) -> None:
        self._job, self._student, self._prompter = job, student, prompter
        self._sampler, self._folder, self._rng = sampler, folder, rng
        self._tasks = [example for example in job.examples if example.memory.invention]
        self._counts, self._solved, self._tried = (
            Counter[str](),
            Counter[object](),
            Counter[object](),
        )
        self._stopped: str | None = None
        self._again: list[list[list[Rated]]] = []
        self._runner, self._stack = asyncio.Runner(), AsyncExitStack()
        self._sandbox: Sandbox | None = None
        self._mentor: Mentor | None = None
        self._reference: list[torch.Tensor] = []

    @property
    def ready(self) -> bool:
        return bool(self._job.setting and self._tasks and not self._stopped)

    def close(self) -> None:
        self._runner.run(self._stack.aclose())
        self._runner.close()

    def describe(self) -> dict[str, JsonValue]:
        counts: dict[str, JsonValue] = {name: self._counts[name] for name in _COUNTED}
        mentor = {"mentor": self._mentor.describe()} if self._mentor else {}
        return counts | {"stopped": self._stopped} | mentor

    def exercises(self) -> list[list[Rated]]:
        """For one step. None if a new group's rollouts were all as good as each other."""
        if not self._again:
            try:
                self._again = [self._runner.run(self._group())] * UPDATES
            except HabitError as error:
                self._stopped = str(error)
        if not self._again or not self._again[0]:
            self._again = []
            return []
        self._counts["updates"] += 1
        return self._again.pop()

    async def _group(self) -> list[list[Rated]]:
        sandbox, practice, example = await self._open(), self._job.spec.practising, self._next()
        task = example.memory
        assert task.invention
        known = task.invention.world in sandbox.profile.worlds
        calls = calls_of(self._job.spec, task)
        if not known or not (solution := await sandbox.replay(task.invention.world, calls)).sound:
            self._tasks.remove(example)  # the environment has changed since
            return []

        self._sampler.refresh()
        group = await roll_out(
            example, self._prompter, self._sampler, sandbox, navigate=practice.navigate
        )
        rewards = [one.played.solves(solution) for one in group]
        self._solved[_kind(example)] += sum(rewards)
        self._tried[_kind(example)] += len(group)
        guided = sum(one.guided for one in group)
        self._counts.update(groups=1, rollouts=len(group), guided=guided, solved=sum(rewards))

        marks = await asyncio.gather(*(self._labels(task.input, one, solution) for one in group))
        advantages = step_advantages([*map(float, rewards)], marks)
        if not any(abs(advantage) > 1e-3 for run in advantages for advantage in run):
            return []
        return self._rated(group, advantages)

    async def _open(self) -> Sandbox:
        if not self._sandbox:
            assert self._job.setting
            self._mentor = Mentor(self._job.mentor) if self._job.mentor else None
            self._reference = self._student.snapshot()
            opening = Sandbox.open(self._job.setting, self._folder)
            self._sandbox = await self._stack.enter_async_context(opening)
        return self._sandbox

    def _next(self) -> Example:
        """There is time for few groups, so a task is judged by those of its kind."""
        kinds = [*dict.fromkeys(map(_kind, self._tasks))]
        [kind] = self._rng.choices(kinds, [promise(self._solved[k], self._tried[k]) for k in kinds])
        return self._rng.choice([task for task in self._tasks if _kind(task) == kind])

    async def _labels(self, task: str, rollout: Rollout, solution: Trace) -> Sequence[Label]:
        if not self._job.spec.practising.attribute:
            return [None] * len(rollout.played.moves)

        def heard(verdict: Label) -> None:
            self._counts["masked" if verdict is None else "judged"] += 1

        judge = self._mentor or LocalAdvisor(Actor(self._prompter, self._sampler))
        return await labels(task, rollout.played, solution, judge, heard)

    def _rated(
        self, group: Sequence[Rollout], advantages: Sequence[Sequence[float]]
    ) -> list[list[Rated]]:
        old = iter(self._student.scores([one.drawn for one in group if one.drawn]))
        with self._student.as_of(self._reference):
            reference = iter(self._student.scores([one.stripped for one in group if one.stripped]))
        return [
            [
                Rated(path, advantage, one.guided, next(old), next(reference), self._counts)
                for path, advantage in zip(one.stripped, run, strict=False)
            ]
            for one, run in zip(group, advantages, strict=True)
        ]


def _kind(example: Example) -> object:
    """How it was invented, and about how long its solution is."""
    task = example.memory
    return task.invention and task.invention.way, len(task.calls), len(str(task.answer)) // 40
