"""Each ability's privileged teacher: whether it beats the student, and what it then teaches."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import Protocol

import torch

from habitd.daemon.agent.judge import decision_prompt
from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.config.job import DecisionExample, TrainingJob
from habitd.daemon.config.report import AbilityReport
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import BATCH, TokenRequest, Tokens
from habitd.daemon.models.local import encode
from habitd.daemon.models.template import ChatTemplate
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.metrics import metric_for
from habitd.store.errors import TooLarge
from habitd.store.experience import Memory
from habitd.trainer.distill.losses import Choice, Target, TeacherLogprobs, option_logprobs
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.student import Student
from habitd.trainer.model.tokens import TokenPrompter
from habitd.trainer.model.updates import LossTerm

FEWEST = 3  # cases; fewer would be learnt by heart, and say nothing of the teacher
MARGIN = 0.02
DECISIONS_PER_STEP = 6
POOL = 3  # decisions that are taught, for each that the teacher is measured on
REFRESH_EVERY = 4  # batches between copies of the student to the sampler

Sample = tuple[Memory, Tokens]


class Teacher(Protocol):
    def __len__(self) -> int: ...

    def rewards(self, most: int) -> Iterable[tuple[float, float]]:
        """For up to `most` cases, the right output's probability without hindsight and with."""

    def loss_terms(self) -> Sequence[Sequence[LossTerm]]:
        """The groups of loss terms for one step."""


class TeacherEval(AbilityReport):
    """How a teacher compares with the student, and so whether its ability is distilled."""

    @classmethod
    def of(
        cls,
        teacher: Teacher,
        most: int,
        seconds: float = math.inf,
        clock: Callable[[], float] = time.monotonic,
    ) -> "TeacherEval":
        """Measures both on at most `most` cases, and past `seconds` on no more than it must."""
        if len(teacher) < FEWEST:
            return cls.unmeasured(teacher, f"too little to learn from: it takes {FEWEST} cases")
        deadline, pairs = clock() + seconds, []
        for pair in teacher.rewards(most):
            pairs.append(pair)
            if len(pairs) >= FEWEST and clock() > deadline:
                break
        ours, theirs = (round(fmean(side), 3) for side in zip(*pairs, strict=True))
        skipped = None if theirs > ours + MARGIN else "the teacher is no better than the student"
        return cls(cases=len(teacher), student=ours, teacher=theirs, skipped=skipped, steps=0)

    @classmethod
    def unmeasured(cls, teacher: Teacher, reason: str) -> "TeacherEval":
        return cls(cases=len(teacher), student=None, teacher=None, skipped=reason, steps=0)


class DecisionTeacher:
    """Teaches select, write or maintain: the same weights, told how each decision turned out.

    Its probabilities are fixed when it is measured. If they followed the student, the two could
    come to agree on anything at all.
    """

    def __init__(
        self,
        cases: Sequence[DecisionExample],
        student: Student,
        template: ChatTemplate,
        rng: random.Random,
    ) -> None:
        self._cases, self._student, self._template, self._rng = cases, student, template, rng
        self._scored: list[tuple[DecisionExample, torch.Tensor]] = []

    def __len__(self) -> int:
        return len(self._cases)

    def rewards(self, most: int) -> Iterator[tuple[float, float]]:
        pool = self._rng.sample(self._cases, min(POOL * most, len(self)))
        for start in range(checks := min(most, len(pool))):
            some = pool[start::checks]
            advice = self._logprobs(some, hindsight=True)
            self._scored += zip(some, advice, strict=True)
            [unaided_K] = self._logprobs(some[:1], hindsight=False)
            yield _reward(some[0], unaided_K), _reward(some[0], advice[0])

    def loss_terms(self) -> list[list[LossTerm]]:
        some = self._rng.sample(self._scored, min(DECISIONS_PER_STEP, len(self._scored)))
        return [[Choice(self._paths(case, hindsight=False), teacher_K)] for case, teacher_K in some]

    def _logprobs(self, cases: Sequence[DecisionExample], *, hindsight: bool) -> list[torch.Tensor]:
        groups = [self._paths(case, hindsight=hindsight) for case in cases]
        scores = iter(self._student.likelihoods(groups))
        return [option_logprobs([next(scores) for _ in group]) for group in groups]

    def _paths(self, case: DecisionExample, *, hindsight: bool) -> tuple[TokenPath, ...]:
        text = f"{case.question}\n{case.hindsight}" if hindsight else case.question
        prompt = self._template.encode(decision_prompt(case.ability, text))
        return tuple(
            TokenPath(prompt, self._template.completion(option)) for option in case.options
        )


def _reward(case: DecisionExample, logprobs_K: torch.Tensor) -> float:
    return logprobs_K[case.options.index(case.best)].exp().item()


class AnswerTeacher:
    """Teaches use: scores the student's own samples with the verified answer in view."""

    def __init__(
        self,
        job: TrainingJob,
        student: Student,
        prompter: TokenPrompter,
        sampler: Sampler,
        rng: random.Random,
    ) -> None:
        self.counts: Counter[str] = Counter(sampled=0, wrong=0, distilled=0)
        self._student, self._prompter, self._rng = student, prompter, rng
        self._sampler, self._batches = sampler, 0
        self._metric = metric_for(job.spec)
        self._known = {prompter.format.choice(example.memory.answer) for example in job.examples}
        self._notes = {example.memory.seq: example.notes for example in job.examples}
        self._tasks = [example.memory for example in job.examples if self._fits(example.memory)]

    def __len__(self) -> int:
        return len(self._tasks)

    def rewards(self, most: int) -> Iterator[tuple[float, float]]:
        prompts = (self._student_prompt, self._teacher_prompt)
        for task in self._some(most):
            pair = [TokenPath(prompt(task), self._prompter.completion(task)) for prompt in prompts]
            ours, theirs = self._student.likelihoods([pair])
            yield ours.exp().item(), theirs.exp().item()

    def loss_terms(self) -> list[list[Target]]:
        return self.corrections(self._some(BATCH))

    def corrections(self, tasks: Sequence[Memory]) -> list[list[Target]]:
        """For each sample that scores below 1: the verified answer, and perhaps itself, scored.

        The teacher scores it with the chance by which it falls short, as a near miss may be only
        another wording.
        """
        wrong, corrections = list[Sample](), list[list[Target]]()
        for task, tokens in self.sample(tasks):
            score = self._grade(task, tokens)
            if not score or self._rng.random() >= score:
                wrong.append((task, tokens))
            elif score < 1:
                path = TokenPath(self._student_prompt(task), self._prompter.completion(task))
                corrections.append([Target(path)])
        # Where hindsight does not lead the teacher to the verified answer, it would only add noise.
        verified = [(task, self._prompter.completion(task)) for task, _ in wrong]
        scored = self.score([one for pair in zip(wrong, verified, strict=True) for one in pair])
        for on_sample, on_verified in zip(scored[::2], scored[1::2], strict=True):
            assert on_sample.teacher and on_verified.teacher
            helped = on_verified.teacher.likelihood > on_sample.teacher.likelihood
            corrections.append([Target(on_verified.path), *([on_sample] if helped else [])])
            self.counts["distilled"] += helped
        self.counts.update(sampled=len(tasks), wrong=len(corrections))
        return corrections

    def sample(self, tasks: Sequence[Memory]) -> list[Sample]:
        """Samples one answer to each task, with no memory in view."""
        if self._batches % REFRESH_EVERY == 0:
            self._sampler.refresh()
        self._batches += 1
        generations = self._sampler.sample([self._request(task) for task in tasks])
        return [(task, one.tokens) for task, one in zip(tasks, generations, strict=True)]

    def score(self, samples: Sequence[Sample]) -> list[Target]:
        """Pairs each sample with the teacher's distribution over its tokens."""
        hindsight = [[TokenPath(self._teacher_prompt(task), tokens)] for task, tokens in samples]
        scored = zip(samples, self._student.read(hindsight, TeacherLogprobs.of), strict=True)
        return [
            Target(TokenPath(self._student_prompt(task), tokens), top)
            for (task, tokens), top in scored
        ]

    def _some(self, most: int) -> list[Memory]:
        return self._rng.sample(self._tasks, min(most, len(self)))

    def _student_prompt(self, task: Memory) -> Tokens:
        """The student sees no memory: only the results of the task's own calls."""
        return self._prompter.encode(task.input, (), (), task.calls)

    def _teacher_prompt(self, task: Memory) -> Tokens:
        """The teacher sees the notes that were picked, and this very task solved."""
        return self._prompter.encode(task.input, [task], self._notes[task.seq], task.calls)

    def _fits(self, task: Memory) -> bool:
        try:
            return not task.calls or bool(self._teacher_prompt(task))
        except TooLarge:
            return False

    def _request(self, task: Memory) -> TokenRequest:
        prompter, verified = self._prompter, self._prompter.completion(task)
        sampling = {
            "max_tokens": min(prompter.spec.max_output_tokens, 2 * len(verified) + 8),
            "drafts": (verified[:-1],),  # the model checks it, so it cannot leak into the sample
        }
        context = PromptContext(Recall.of_nothing(task.input, self._known))
        request = encode(prompter.template, prompter.request(context, steps=task.calls))
        return request.model_copy(update=sampling)

    def _grade(self, task: Memory, tokens: Tokens) -> float:
        format, template = self._prompter.format, self._prompter.template
        if tokens[-1] != template.stop:
            return 0.0
        try:
            return self._metric(format.read(template.read(tokens)), task.answer)
        except Invalid:
            return 0.0
