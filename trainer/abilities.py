"""Each ability's privileged teacher: whether it beats the student, and what it then teaches."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

import torch
from pydantic import JsonValue

from habitd.daemon.agent import questions
from habitd.daemon.agent.chat import Chat
from habitd.daemon.agent.job import Quiz
from habitd.trainer.losses import Choice, Exercise, option_logprobs
from habitd.trainer.packing import Path
from habitd.trainer.student import Student

FEWEST = 3  # cases; fewer would be learnt by heart, and say nothing of the teacher
MARGIN = 0.02
QUIZZES_PER_STEP = 6


class Teacher(Protocol):
    def __len__(self) -> int: ...

    def rewards(self, most: int) -> list[tuple[float, float]]:
        """On some of its cases: the probability of the right output, without hindsight and with."""

    def exercises(self) -> Sequence[Sequence[Exercise]]:
        """For one step."""


@dataclass
class Standing:
    """What the report says of one ability."""

    cases: int
    student: float | None = None
    teacher: float | None = None
    skipped: str | None = None
    steps: int = 0

    @classmethod
    def of(cls, teacher: Teacher, most: int) -> "Standing":
        if len(teacher) < FEWEST:
            return cls(len(teacher), skipped=f"too little to learn from: it takes {FEWEST} cases")
        ours, theirs = (round(fmean(side), 3) for side in zip(*teacher.rewards(most), strict=True))
        skipped = None if theirs > ours + MARGIN else "the teacher is no better than the student"
        return cls(len(teacher), ours, theirs, skipped)

    def describe(self) -> dict[str, JsonValue]:
        return dict(vars(self))


class Quizmaster:
    """Teaches select, write or maintain: the same weights, told how each decision turned out."""

    def __init__(
        self, quizzes: Sequence[Quiz], student: Student, chat: Chat, rng: random.Random
    ) -> None:
        self._quizzes, self._student, self._chat, self._rng = quizzes, student, chat, rng

    def __len__(self) -> int:
        return len(self._quizzes)

    def rewards(self, most: int) -> list[tuple[float, float]]:
        quizzes = self._some(most)
        ours, theirs = (self._shares(quizzes, hindsight=told) for told in (False, True))
        best = [quiz.options.index(quiz.best) for quiz in quizzes]
        return [
            (a[n].exp().item(), b[n].exp().item())
            for a, b, n in zip(ours, theirs, best, strict=True)
        ]

    def exercises(self) -> list[list[Exercise]]:
        quizzes = self._some(QUIZZES_PER_STEP)
        advice = self._shares(quizzes, hindsight=True)
        return [
            [Choice(self._paths(quiz, hindsight=False), teacher_K)]
            for quiz, teacher_K in zip(quizzes, advice, strict=True)
        ]

    def _some(self, most: int) -> list[Quiz]:
        return self._rng.sample(self._quizzes, min(most, len(self)))

    def _shares(self, quizzes: Sequence[Quiz], *, hindsight: bool) -> list[torch.Tensor]:
        groups = [self._paths(quiz, hindsight=hindsight) for quiz in quizzes]
        scores = iter(self._student.likelihoods(groups))
        return [option_logprobs([next(scores) for _ in group]) for group in groups]

    def _paths(self, quiz: Quiz, *, hindsight: bool) -> tuple[Path, ...]:
        text = f"{quiz.question}\n{quiz.hindsight}" if hindsight else quiz.question
        prompt = questions.prompt(self._chat, quiz.ability, text)
        return tuple(Path(prompt, self._chat.completion(option)) for option in quiz.options)
