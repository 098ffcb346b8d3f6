"""Co-evolution: GRPO in stages, each with the knowledge that the daemon has frozen for it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.config.job import Stage, StageTask
from habitd.store.errors import TooLarge
from habitd.trainer.coach import Coach, Group
from habitd.trainer.contrast import Contrasted, reward_gap, signal
from habitd.trainer.groups import in_view_of
from habitd.trainer.losses import Exercise
from habitd.trainer.prompts import TokenPrompter
from habitd.trainer.sampler import Sampler
from habitd.trainer.student import Student

GROUPS = 4  # in a batch
GAP = 0.03
FEWEST_UPDATES, MOST_UPDATES = 3, 5


def stage_is_over(gap: float, updates: int) -> bool:
    return updates >= (FEWEST_UPDATES if gap <= GAP else MOST_UPDATES)


@dataclass
class Stages:
    """Each batch gives one update, so that it is scored by the very weights that it trains."""

    coach: Coach
    student: Student
    prompter: TokenPrompter
    sampler: Sampler
    begin: Callable[[float], Stage]
    _stage: Stage | None = None
    _updates: int = 0

    def exercises(self, done: float) -> Sequence[Sequence[Exercise]]:
        if not self._stage:
            self._stage, self._updates = self.begin(done), 0
        self.sampler.refresh()
        tasks = [self.coach.choose(self._stage.tasks) for _ in range(GROUPS)]
        groups = [self.coach.group(task.memory, self._knowledge(task)) for task in tasks]
        gaps = [*map(_gap, groups)]
        exercises: list[Sequence[Exercise]] = [one for group in groups for one in group.rated]
        self.coach.counts["updates"] += bool(exercises)
        if fmean(gaps) > GAP and self.prompter.spec.evolve.contrast:
            for task, group, gap in zip(tasks, groups, gaps, strict=True):
                exercises += self._contrasts(task, group, gap) if gap > 0 else ()
        self._updates += 1
        if stage_is_over(fmean(gaps), self._updates):
            self._stage = None
        return exercises

    def _knowledge(self, task: StageTask) -> PromptContext | None:
        context = replace(self.coach.context(task.memory), shown=task.shown, notes=task.notes)
        return context if task.shown or task.notes else None

    def _contrasts(
        self, task: StageTask, group: Group, benefit: float
    ) -> Iterator[list[Contrasted]]:
        bare, informed = self.coach.context(task.memory), self._knowledge(task)
        assert informed
        contexts = (bare, informed, replace(bare, notes=task.noise))
        strength = self.prompter.spec.evolve.contrast * benefit
        for one in (one for one in group.rollouts if one.drawn and not one.aided):
            try:
                views = [in_view_of(s, one.drawn, one.attempt, self.prompter) for s in contexts]
            except TooLarge:  # its steps leave no room for the knowledge
                continue
            moves = [*zip(*views, strict=True)]
            scores = iter(self.student.scores(moves))
            self.coach.counts["contrasted"] += 1
            yield [
                Contrasted(move[0], strength, signal(next(scores), next(scores), next(scores)))
                for move in moves
            ]


def _gap(group: Group) -> float:
    """Experience that only guides, and is stripped, is no knowledge."""
    with_it = [one.attempt.solved for one in group.rollouts if one.aided and not one.guided]
    return reward_gap(with_it, [one.attempt.solved for one in group.rollouts if not one.aided])
