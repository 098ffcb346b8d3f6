"""Co-evolution: GRPO in stages, each with the knowledge that the daemon has frozen for it.

A is the axis of answer tokens.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch

from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.config.job import Stage, StageTask
from habitd.store.errors import TooLarge
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.student import Student, cross_entropy
from habitd.trainer.model.tokens import TokenPrompter
from habitd.trainer.model.updates import LossTerm, OnePath
from habitd.trainer.rl.rollouts import in_view_of
from habitd.trainer.rl.trainer import Group, GrpoTrainer

GROUPS = 4  # in a batch
GAP = 0.03
FEWEST_UPDATES, MOST_UPDATES = 3, 5


@dataclass(frozen=True)
class ContrastTerm(OnePath):
    """SPLICE's gated contrastive self-distillation, on a turn sampled with no knowledge."""

    strength: float  # λ times the task's benefit
    signal_A: torch.Tensor

    @property
    def weight(self) -> int:
        return 0  # GRPO has counted its tokens

    def loss(self, logprobs: Sequence[torch.Tensor]) -> torch.Tensor:
        surprise_A = cross_entropy(logprobs[0], self.path.completion)
        return self.strength * (self.signal_A * surprise_A).sum()


def reward_gap(with_it: Sequence[float], without: Sequence[float]) -> float:
    """What knowledge adds to the mean reward. The positive part is the task's benefit."""
    return fmean(with_it) - fmean(without) if with_it and without else 0.0


def gate(lift_A: torch.Tensor, noisy_lift_A: torch.Tensor) -> torch.Tensor:
    """Positive only where the two kinds of knowledge pull a token opposite ways."""
    return (-lift_A * noisy_lift_A).clamp(0, 1)


def signal(bare_A: torch.Tensor, informed_A: torch.Tensor, misled_A: torch.Tensor) -> torch.Tensor:
    """Each token's weight, from its log-probability with no, good and noisy knowledge."""
    lift_A, noisy_lift_A = informed_A - bare_A, misled_A - bare_A
    return (lift_A - gate(lift_A, noisy_lift_A) * noisy_lift_A).tanh().detach()


def stage_is_over(gap: float, updates: int) -> bool:
    return updates >= (FEWEST_UPDATES if gap <= GAP else MOST_UPDATES)


@dataclass
class Stages:
    """Each batch gives one update, so that it is scored by the very weights that it trains."""

    grpo: GrpoTrainer
    student: Student
    prompter: TokenPrompter
    sampler: Sampler
    begin: Callable[[float], Stage]
    _stage: Stage | None = None
    _updates: int = 0

    def loss_terms(self, done: float) -> Sequence[Sequence[LossTerm]]:
        if not self._stage:
            self._stage, self._updates = self.begin(done), 0
        self.sampler.refresh()
        tasks = [self.grpo.choose(self._stage.tasks) for _ in range(GROUPS)]
        groups = [self.grpo.group(task.memory, self._knowledge(task)) for task in tasks]
        gaps = [*map(_gap, groups)]
        terms: list[Sequence[LossTerm]] = [one for group in groups for one in group.terms]
        self.grpo.counts["updates"] += bool(terms)
        if fmean(gaps) > GAP and self.prompter.spec.evolve.contrast:
            for task, group, gap in zip(tasks, groups, gaps, strict=True):
                terms += self._contrasts(task, group, gap) if gap > 0 else ()
        self._updates += 1
        if stage_is_over(fmean(gaps), self._updates):
            self._stage = None
        return terms

    def _knowledge(self, task: StageTask) -> PromptContext | None:
        context = replace(self.grpo.context(task.memory), shown=task.shown, notes=task.notes)
        return context if task.shown or task.notes else None

    def _contrasts(
        self, task: StageTask, group: Group, benefit: float
    ) -> Iterator[list[ContrastTerm]]:
        bare, informed = self.grpo.context(task.memory), self._knowledge(task)
        assert informed
        contexts = (bare, informed, replace(bare, notes=task.noise))
        strength = self.prompter.spec.evolve.contrast * benefit
        for one in (one for one in group.rollouts if one.drawn and not one.aided):
            try:
                views = [in_view_of(c, one.drawn, one.attempt, self.prompter) for c in contexts]
            except TooLarge:  # its steps leave no room for the knowledge
                continue
            turns = [*zip(*views, strict=True)]
            scores = iter(self.student.scores(turns))
            self.grpo.counts["contrasted"] += 1
            yield [
                ContrastTerm(turn[0], strength, signal(next(scores), next(scores), next(scores)))
                for turn in turns
            ]


def _gap(group: Group) -> float:
    """The group's reward gap. Stripped experience does not count as knowledge."""
    with_it = [one.attempt.reward for one in group.rollouts if one.aided and not one.guided]
    return reward_gap(with_it, [one.attempt.reward for one in group.rollouts if not one.aided])
