"""The tasks that have come since a candidate was trained, and what their feedback can show."""

from collections.abc import Sequence

from habitd.daemon.agent.router import Deployment
from habitd.daemon.background import Deadline
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.evaluation.gate import Evidence
from habitd.daemon.evaluation.online import is_rewarded
from habitd.daemon.models.base import BATCH
from habitd.store.experience import Memory, Task, holding, lesson
from habitd.store.outputs import Output
from habitd.store.reader import Reader

RECENT, FEWEST = 100, 10  # answers that show how the owner gives feedback
SELDOM = 0.1


def is_one_sided(reader: Reader, agent: str) -> bool:
    """Whether the right answer becomes known mostly when habitd gave it, or only when it did not.

    The first is feedback by reward alone. The second is an owner who only corrects mistakes. In
    both, the tasks with a known answer would flatter one side of a comparison.
    """
    graded = reader.graded_episodes(agent, RECENT)
    if len(graded) < FEWEST:
        return False
    corrected = sum(_is_corrected(task) for task in graded)
    if sum(not lesson([task]).memory for task in graded) > corrected:
        return True
    answered = reader.answered(agent, RECENT)
    mostly_silent = sum(task.has_verdict for task in answered) < (1 - SELDOM) * len(answered)
    return mostly_silent and corrected > (1 - SELDOM) * len(graded)


def _is_corrected(task: Task) -> bool:
    return bool(task.expected and task.episode and task.expected != task.episode.output)


def verified(tasks: Sequence[Task]) -> list[Memory]:
    """Those whose right answer is known, outside any chat."""
    return [memory for task in tasks if (memory := lesson(holding([task])).memory)]


async def add_split_tasks(
    evidence: Evidence,
    evaluator: Evaluator,
    tasks: Sequence[Task],
    ours: Deployment,
    theirs: Deployment,
    deadline: Deadline,
) -> None:
    """Adds tasks that a coin gave to either side. Both sides answer each again.

    With a reward alone, a task on which they differ counts for the side that served it, or against
    it. As the coin is fair, the mean of that is the difference of their mean rewards.
    """
    for start in range(0, len(tasks), BATCH):
        if evidence.proved or evidence.refuted or (start and deadline.passed):
            return
        batch = tasks[start : start + BATCH]
        memories = [*map(_as_memory, batch)]
        now, before = await evaluator.run(ours, memories), await evaluator.run(theirs, memories)
        for task, new, old in zip(batch, now, before, strict=True):
            assert task.episode
            if not is_rewarded(task):
                evidence.add_pair(task.seq, new, old)
                continue
            side = 1 if task.episode.adapter == ours.adapter else -1
            differ = new.outcome.output != old.outcome.output
            evidence.add(task.seq, differ * side * (2 * (task.reward or 0) - 1))


def was_split(task: Task, since: int) -> bool:
    """Whether a coin chose who answered the task, and the owner has graded that answer."""
    local = task.episode and task.episode.route != "upstream"
    return bool(local and task.seq > since and task.has_verdict and _answer(task))


def _answer(task: Task) -> Output | None:
    return task.expected or (task.episode.output if task.episode else None)


def _as_memory(task: Task) -> Memory:
    answer = _answer(task)
    assert answer
    return Memory(task.seq, task.id, task.input, answer, task.graded_seq or 0, task.steps)
