"""The ability to use: on-policy samples, and what a teacher with hindsight makes of them."""

import random
from collections import Counter
from collections.abc import Sequence

from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.config.job import TrainingJob
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import BATCH, TokenRequest, Tokens
from habitd.daemon.models.local import encode
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.metrics import metric_for
from habitd.store.errors import TooLarge
from habitd.store.experience import Memory
from habitd.trainer.losses import Advice, Target
from habitd.trainer.packing import Path
from habitd.trainer.prompts import TokenPrompter
from habitd.trainer.sampler import Sampler
from habitd.trainer.student import Student

REFRESH_EVERY = 4  # batches between copies of the student to the sampler

Sample = tuple[Memory, Tokens]


class Rollouts:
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

    def rewards(self, most: int) -> list[tuple[float, float]]:
        """Those of the verified answer."""
        pairs = [
            [
                Path(prompt(task), self._prompter.completion(task))
                for prompt in (self._bare, self._told)
            ]
            for task in self._some(most)
        ]
        shares = [likelihood.exp().item() for likelihood in self._student.likelihoods(pairs)]
        return list(zip(shares[::2], shares[1::2], strict=True))

    def exercises(self) -> list[list[Target]]:
        return self.corrections(self._some(BATCH))

    def corrections(self, tasks: Sequence[Memory]) -> list[list[Target]]:
        """For each task that the student gets wrong: the verified answer, and advice on its own."""
        wrong = [sample for sample in self.sample(tasks) if not self._is_right(sample)]
        # Where hindsight does not lead the teacher to the verified answer, it would only add noise.
        verified = [(task, self._prompter.completion(task)) for task, _ in wrong]
        advice = self.advise([one for pair in zip(wrong, verified, strict=True) for one in pair])
        corrections = []
        for on_sample, on_verified in zip(advice[::2], advice[1::2], strict=True):
            assert on_sample.advice and on_verified.advice
            helped = on_verified.advice.likelihood > on_sample.advice.likelihood
            corrections.append([Target(on_verified.path), *([on_sample] if helped else [])])
            self.counts["distilled"] += helped
        self.counts.update(sampled=len(tasks), wrong=len(wrong))
        return corrections

    def sample(self, tasks: Sequence[Memory]) -> list[Sample]:
        """One answer to each, with no memory in view."""
        if self._batches % REFRESH_EVERY == 0:
            self._sampler.refresh()
        self._batches += 1
        generations = self._sampler.sample([self._request(task) for task in tasks])
        return [(task, one.tokens) for task, one in zip(tasks, generations, strict=True)]

    def advise(self, samples: Sequence[Sample]) -> list[Target]:
        hindsight = [[Path(self._told(task), tokens)] for task, tokens in samples]
        advised = zip(samples, self._student.read(hindsight, Advice.of), strict=True)
        return [
            Target(Path(self._bare(task), tokens), advice) for (task, tokens), advice in advised
        ]

    def _some(self, most: int) -> list[Memory]:
        return self._rng.sample(self._tasks, min(most, len(self)))

    def _bare(self, task: Memory) -> Tokens:
        """The student sees no memory: only the results of the task's own calls."""
        return self._prompter.encode(task.input, (), (), task.calls)

    def _told(self, task: Memory) -> Tokens:
        """The teacher sees the notes that were picked, and this very task solved."""
        return self._prompter.encode(task.input, [task], self._notes[task.seq], task.calls)

    def _fits(self, task: Memory) -> bool:
        try:
            return not task.calls or bool(self._told(task))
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

    def _is_right(self, sample: Sample) -> bool:
        (task, tokens), format, chat = sample, self._prompter.format, self._prompter.template
        try:
            return (
                tokens[-1] == chat.stop
                and self._metric(format.read(chat.read(tokens)), task.answer) == 1
            )
        except Invalid:
            return False
