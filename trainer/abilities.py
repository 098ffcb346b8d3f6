"""Each ability's privileged teacher: whether it beats the student, and what it then teaches."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

import torch
from pydantic import JsonValue

from habitd.daemon.agent.judge import decision_prompt
from habitd.daemon.config.job import DecisionExample
from habitd.daemon.models.template import ChatTemplate
from habitd.trainer.losses import Choice, Exercise, option_logprobs
from habitd.trainer.packing import Path
from habitd.trainer.student import Student

FEWEST = 3  # cases; fewer would be learnt by heart, and say nothing of the teacher
MARGIN = 0.02
QUIZZES_PER_STEP = 6
POOL = 3  # quizzes that are taught, for each that the teacher is measured on


class Teacher(Protocol):
    def __len__(self) -> int: ...

    def rewards(self, most: int) -> list[tuple[float, float]]:
        """On some of its cases: the probability of the right output, without hindsight and with."""

    def exercises(self) -> Sequence[Sequence[Exercise]]:
        """For one step."""


@dataclass
class Exam:
    """What the report says of one ability."""

    cases: int
    student: float | None = None
    teacher: float | None = None
    skipped: str | None = None
    steps: int = 0

    @classmethod
    def of(cls, teacher: Teacher, most: int) -> "Exam":
        if len(teacher) < FEWEST:
            return cls(len(teacher), skipped=f"too little to learn from: it takes {FEWEST} cases")
        ours, theirs = (round(fmean(side), 3) for side in zip(*teacher.rewards(most), strict=True))
        skipped = None if theirs > ours + MARGIN else "the teacher is no better than the student"
        return cls(len(teacher), ours, theirs, skipped)

    def describe(self) -> dict[str, JsonValue]:
        return dict(vars(self))


class Quizmaster:
    """Teaches select, write or maintain: the same weights, told how each decision turned out.

    Its advice is fixed when it is measured. Were it to follow the student, nothing would keep the
    two from agreeing on anything at all.
    """

    def __init__(
        self,
        quizzes: Sequence[DecisionExample],
        student: Student,
        chat: ChatTemplate,
        rng: random.Random,
    ) -> None:
        self._quizzes, self._student, self._chat, self._rng = quizzes, student, chat, rng
        self._advised: list[tuple[DecisionExample, torch.Tensor]] = []

    def __len__(self) -> int:
        return len(self._quizzes)

    def rewards(self, most: int) -> list[tuple[float, float]]:
        pool = self._rng.sample(self._quizzes, min(POOL * most, len(self)))
        self._advised = list(zip(pool, self._shares(pool, hindsight=True), strict=True))
        unaided = self._shares(pool[:most], hindsight=False)
        return [
            (_reward(quiz, student_K), _reward(quiz, teacher_K))
            for (quiz, teacher_K), student_K in zip(self._advised, unaided, strict=False)
        ]

    def exercises(self) -> list[list[Exercise]]:
        some = self._rng.sample(self._advised, min(QUIZZES_PER_STEP, len(self._advised)))
        return [[Choice(self._paths(quiz, hindsight=False), teacher_K)] for quiz, teacher_K in some]

    def _shares(self, quizzes: Sequence[DecisionExample], *, hindsight: bool) -> list[torch.Tensor]:
        groups = [self._paths(quiz, hindsight=hindsight) for quiz in quizzes]
        scores = iter(self._student.likelihoods(groups))
        return [option_logprobs([next(scores) for _ in group]) for group in groups]

    def _paths(self, quiz: DecisionExample, *, hindsight: bool) -> tuple[Path, ...]:
        text = f"{quiz.question}\n{quiz.hindsight}" if hindsight else quiz.question
        prompt = self._chat.encode(decision_prompt(quiz.ability, text))
        return tuple(Path(prompt, self._chat.completion(option)) for option in quiz.options)


def _reward(quiz: DecisionExample, logprobs_K: torch.Tensor) -> float:
    return logprobs_K[quiz.options.index(quiz.best)].exp().item()
