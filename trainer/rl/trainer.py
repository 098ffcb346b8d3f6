"""GRPO: which task comes next, and what its rollouts teach."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import torch

from habitd.daemon.agent.advisors import Advisor, FixedBudget, LocalAdvisor, Mentor
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.agent.rollout import Label
from habitd.daemon.config.job import Example, StageTask, TrainingJob
from habitd.daemon.config.report import GrpoReport
from habitd.daemon.memory.recall import Recall
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.student import Student
from habitd.trainer.model.tokens import TokenPrompter
from habitd.trainer.model.updates import LossTerm
from habitd.trainer.rl.grpo import UPDATES, GrpoTerm, reward_variance, step_advantages
from habitd.trainer.rl.rollouts import Rollout, RolloutEnv, roll_out

_COUNTED = (
    *("groups", "rollouts", "guided", "solved", "updates"),
    *("judged", "masked", "widened_tokens", "contrasted"),
)

T = TypeVar("T", Example, StageTask)


@dataclass(frozen=True)
class Group:
    rollouts: Sequence[Rollout] = ()
    terms: Sequence[Sequence[GrpoTerm]] = ()  # none if the rollouts were all as good as each other


class GrpoTrainer:
    """Makes GRPO's loss terms. If the sandbox fails, GRPO stops and the training goes on."""

    advantages = staticmethod(step_advantages)

    def __init__(
        self,
        job: TrainingJob,
        student: Student,
        prompter: TokenPrompter,
        sampler: Sampler,
        folder: Path,
        rng: random.Random,
    ) -> None:
        self.counts = Counter[str]()
        self._job, self._student, self._prompter = job, student, prompter
        self._sampler, self._rng = sampler, rng
        self._tasks = {example.memory.seq: example for example in (*job.reinforced, *job.quests)}
        self._known = {prompter.format.choice(example.memory.answer) for example in job.examples}
        self._earned, self._tried = defaultdict[object, float](float), Counter[object]()
        self._stopped: str | None = None
        self._pending: list[Sequence[Sequence[GrpoTerm]]] = []
        self._runner, self._stack = asyncio.Runner(), AsyncExitStack()
        self._env = RolloutEnv(job, folder, self._stack)
        self._mentor: Mentor | None = None
        self._reference: list[torch.Tensor] = []

    @property
    def ready(self) -> bool:
        return bool(self._tasks and not self._stopped)

    def close(self) -> None:
        self._runner.run(self._stack.aclose())
        self._runner.close()

    def report(self) -> GrpoReport:
        counts = {name: self.counts[name] for name in _COUNTED}
        mentor = {"mentor": self._mentor.report()} if self._mentor else {}
        return GrpoReport(**counts, stopped=self._stopped, **mentor)

    def loss_terms(self) -> Sequence[Sequence[LossTerm]]:
        """The loss terms for one step. Each group of rollouts serves for `UPDATES` steps."""
        if not self._pending:
            self._sampler.refresh()
            terms = self.group(self.choose([*self._tasks.values()]).memory).terms
            self._pending = [terms] * (UPDATES if terms else 0)
        self.counts["updates"] += bool(self._pending)
        return self._pending.pop() if self._pending else []

    def choose(self, tasks: Sequence[T]) -> T:
        """Draws a task by the reward variance of its kind, as few tasks are tried even once."""
        kinds = [*dict.fromkeys(_kind(task.memory) for task in tasks)]
        weights = [reward_variance(self._earned[kind], self._tried[kind]) for kind in kinds]
        [kind] = self._rng.choices(kinds, weights)
        return self._rng.choice([task for task in tasks if _kind(task.memory) == kind])

    def context(self, task: Memory) -> PromptContext:
        return PromptContext(Recall.of_nothing(task.input, self._known))

    def unaided(self, task: Memory) -> PromptContext:
        """What a rollout sees that has no experience or knowledge."""
        return self.context(task)

    def group(self, task: Memory, knowledge: PromptContext | None = None) -> Group:
        """Samples and scores a group. `knowledge` stays in the trained prompts, as in serving."""
        try:
            if self.ready and task.seq in self._tasks:
                return self._runner.run(self._group(task, knowledge))
        except HabitError as error:
            self._stopped = str(error)
        return Group()

    async def _group(self, task: Memory, knowledge: PromptContext | None) -> Group:
        if not self._reference:
            self._reference = self._student.snapshot()
            job = self._job
            budget = FixedBudget(job.allowance) if job.allowance else None
            opening = Mentor.open(job.mentor, budget, redact=job.spec.redact)
            self._mentor = await self._stack.enter_async_context(opening)
        if not await self._env.reset(task):
            del self._tasks[task.seq]
            return Group()

        aid, example = knowledge or self.context(task), self._tasks[task.seq]
        if not knowledge and self._job.spec.practising.navigate:
            aid = replace(aid, shown=example.shown, notes=example.notes)
        group = await roll_out(
            task,
            self.unaided(task),
            aid,
            self._prompter,
            self._sampler,
            self._env,
            strip=not knowledge,
        )
        rewards = [one.attempt.reward for one in group]
        self._earned[_kind(task)] += sum(rewards)
        self._tried[_kind(task)] += len(group)
        guided = sum(one.guided for one in group)
        self.counts.update(groups=1, rollouts=len(group), guided=guided, solved=rewards.count(1))

        judge = self.judge()
        labels = (self._env.labels(task, one.attempt, judge, self._count_label) for one in group)
        advantages = self.advantages(rewards, await asyncio.gather(*labels))
        informative = any(abs(advantage) > 1e-3 for run in advantages for advantage in run)
        return Group(group, self._terms(group, advantages) if informative else ())

    def judge(self) -> Advisor:
        base = Actor(self._prompter, self._sampler.base_policy(self._prompter.template))
        return self._mentor or LocalAdvisor(base)

    def _count_label(self, verdict: Label) -> None:
        self.counts["masked" if verdict is None else "judged"] += 1

    def _terms(
        self, group: Sequence[Rollout], advantages: Sequence[Sequence[float]]
    ) -> list[list[GrpoTerm]]:
        old = iter(self._student.scores([one.drawn for one in group if one.drawn]))
        with self._student.as_of(self._reference):
            reference = iter(self._student.scores([one.trained for one in group if one.trained]))
        return [
            [
                GrpoTerm(path, advantage, one.guided, next(old), next(reference), self.counts)
                for path, advantage in zip(one.trained, run, strict=False)
            ]
            for one, run in zip(group, advantages, strict=True)
        ]


def _kind(task: Memory) -> object:
    """How a task was invented, and about how long its solution is."""
    return task.invention and task.invention.way, len(task.calls), len(str(task.answer.value)) // 40
