"""Which open tasks come next, and what the student learns from its teacher on them."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.config.job import Example, OpenTask, TrainingJob
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import TokenRequest, Tokens
from habitd.daemon.models.local import encode
from habitd.store.experience import Memory
from habitd.trainer.distill.curriculum import sft_examples
from habitd.trainer.distill.losses import Target, TeacherLogprobs
from habitd.trainer.distill.open_teacher import OpenTeacher
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.tokens import TokenPrompter

TASKS_PER_STEP = 4  # at least
REFRESH_EVERY = 8  # clusters that are sampled between copies of the student to the sampler
SHOWN = 2  # verified examples in the student's prompt


@dataclass(frozen=True)
class Lesson:
    """An answer, or its opening. With the teacher's scores it is learnt by KL, else outright.

    A greedy answer lacks every argument that the teacher doubts, and so is never learnt outright.
    """

    tokens: Tokens
    teacher: TeacherLogprobs | None = None


@dataclass(frozen=True)
class Cluster:
    """Open tasks with the same nearest example. They share its chat, which is computed once."""

    shown: tuple[Memory, ...]
    tasks: tuple[OpenTask, ...]


def clusters(job: TrainingJob, prompter: TokenPrompter) -> list[Cluster]:
    """The job's open tasks, in about their order."""
    examples = {one.memory.task: one for one in job.examples}
    near = defaultdict[str | None, list[OpenTask]](list)
    found = list[tuple[int, Cluster]]()
    places = {task.task: place for place, task in enumerate(job.open_tasks)}
    for task in job.open_tasks:
        near[task.nearest].append(task)
    for tasks in near.values():
        example = examples.get(tasks[0].nearest or "")
        for start in range(0, len(tasks), TASKS_PER_STEP):
            some = tuple(tasks[start : start + TASKS_PER_STEP])
            found.append((places[some[0].task], Cluster(_chat(example, some, prompter), some)))
    return [cluster for _, cluster in sorted(found, key=lambda one: one[0])]


def _chat(
    example: Example | None, tasks: Sequence[OpenTask], prompter: TokenPrompter
) -> tuple[Memory, ...]:
    """The example after its own nearest, as far as those fit into each task's prompt."""
    spec = prompter.spec
    shown = (*example.shown, example.memory)[::-1][: min(SHOWN, spec.memories)] if example else ()
    while shown and any(
        len(prompter.encode(task.input, shown)) > spec.max_prompt_tokens for task in tasks
    ):
        shown = shown[:-1]
    return shown[::-1]


class OpenLessons:
    """The student sees examples as it does in serving, but no note, vote or ban."""

    def __init__(
        self,
        clusters: Sequence[Cluster],
        teacher: OpenTeacher,
        prompter: TokenPrompter,
        sampler: Sampler,
        rng: random.Random,
    ) -> None:
        self.counts = Counter[str]()
        self._teacher, self._prompter, self._sampler, self._rng = teacher, prompter, sampler, rng
        self._size = sum(len(cluster.tasks) for cluster in clusters)
        self._order, self._drawn, self._batches = self._ever(list(clusters)), 0, 0
        self._lessons: dict[str, Lesson | None] = {}

    @property
    def passes(self) -> float:
        return self._drawn / self._size

    def loss_terms(self) -> list[list[Target]]:
        """One step's groups: each is a cluster's verified chat, and its open tasks after that."""
        some, before = list[Cluster](), self._drawn
        while self._drawn - before < min(TASKS_PER_STEP, self._size):
            some.append(next(self._order))
            self._drawn += len(some[-1].tasks)
        new = [task for one in some for task in one.tasks if task.task not in self._lessons]
        self._ask(new)
        return [self._terms(cluster, new) for cluster in some]

    def _ever(self, clusters: list[Cluster]) -> Iterator[Cluster]:
        while True:
            yield from clusters
            self._rng.shuffle(clusters)

    def _ask(self, tasks: Sequence[OpenTask]) -> None:
        """Fixes each task's lesson. Where a comment names the choice, that alone is taught."""
        format, template = self._prompter.format, self._prompter.template
        self._lessons |= dict.fromkeys(task.task for task in tasks)
        for task in tasks:
            if task.choice:
                tokens = template.completion(task.choice)
                self._lessons[task.task] = Lesson(tokens[:-1] if format.after_choice else tokens)
        if asked := [task for task in tasks if not task.choice]:
            answers = self._teacher.answers(asked)
            written = [
                (task, template.completion(format.write(answers[task.task])))
                for task in asked
                if task.task in answers
            ]
            for (task, tokens), top in zip(written, self._teacher.scores(written), strict=True):
                self._lessons[task.task] = Lesson(tokens, top)
        self.counts.update(task.source for task in tasks if self._lessons[task.task])

    def _terms(self, cluster: Cluster, new: Sequence[OpenTask]) -> list[Target]:
        """From its second turn on, the student also samples a task, and the teacher scores that."""
        prompter, shown = self._prompter, cluster.shown
        chat = sft_examples(Example(memory=shown[-1], shown=shown[:-1]), prompter) if shown else []
        taught = [(task, one) for task in cluster.tasks if (one := self._lessons[task.task])]
        again = [(task, one.tokens) for task, one in taught if one.teacher and task not in new]
        samples = zip(again, self._samples(shown, again), strict=True)
        wrong = [(task, own) for (task, theirs), own in samples if own != theirs]
        self.counts.update(sampled=len(again), distilled=len(wrong))
        scored = zip(wrong, self._teacher.scores(wrong) if wrong else (), strict=True)
        taught += [(task, Lesson(tokens, top)) for (task, tokens), top in scored]
        return [*map(Target, chat)] + [
            Target(TokenPath(prompter.encode(task.input, shown), one.tokens), one.teacher)
            for task, one in taught
        ]

    def _samples(
        self, shown: Sequence[Memory], answered: Sequence[tuple[OpenTask, Tokens]]
    ) -> list[Tokens]:
        if not answered:
            return []
        if self._batches % REFRESH_EVERY == 0:
            self._sampler.refresh()
        self._batches += 1
        requests = [self._request(shown, *one) for one in answered]
        return [one.tokens for one in self._sampler.sample(requests)]

    def _request(self, shown: Sequence[Memory], task: OpenTask, answer: Tokens) -> TokenRequest:
        prompter = self._prompter
        context = PromptContext(Recall.of_nothing(task.input, self._teacher.known), shown)
        most = min(prompter.spec.max_output_tokens, 2 * len(answer) + 8)
        request = encode(prompter.template, prompter.request(context))
        return request.model_copy(update={"max_tokens": most, "drafts": (answer[:-1],)})
