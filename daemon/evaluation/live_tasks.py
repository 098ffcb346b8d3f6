"""The tasks that have come since a candidate was trained, and what their feedback can show."""

from collections.abc import Sequence
from dataclasses import dataclass

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.router import Deployment
from habitd.daemon.background import Deadline
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.evaluation.gate import MOST_TESTED, Evidence
from habitd.daemon.evaluation.online import is_rewarded
from habitd.daemon.models.base import BATCH
from habitd.store.events import Judged, Trained
from habitd.store.experience import Memory, Task, holding, lesson
from habitd.store.outputs import Output
from habitd.store.reader import Reader

RECENT, FEWEST = 100, 10  # answers that show how the owner gives feedback
SELDOM = 0.1


@dataclass(frozen=True)
class Untested:
    """The tasks that can still add to the evidence on a candidate. It has seen none of them."""

    held_out: list[Memory]
    live: list[Memory]
    split: list[Task]  # a coin chose who answered these

    @classmethod
    def of(
        cls,
        reader: Reader,
        agent: Agent,
        candidate: Trained,
        held_out: Sequence[Memory],
        tested: Sequence[int],
        split_since: int | None,
    ) -> "Untested":
        done, fits = {*tested}, agent.prompter.fits
        since = split_since or candidate.saw
        later = reader.new_inputs(agent.name, since, 2 * MOST_TESTED)
        later = [task for task in later if task.seq not in done and fits(task.input)]
        if split_since:
            return cls([], [], [task for task in later if _was_split(task, since)])
        done |= {task.seq for task in later}
        verified = (lesson(holding([task])).memory for task in later)
        return cls([one for one in held_out if one.seq not in done], [*filter(None, verified)], [])

    def __len__(self) -> int:
        return len(self.held_out) + len(self.live) + len(self.split)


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


def split_of(verdict: Judged | None) -> int | None:
    """The event since which the verdict's adapter has shared the traffic, if it does."""
    return verdict.open_test.split_since if verdict and verdict.open_test else None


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


def _was_split(task: Task, since: int) -> bool:
    """Whether a coin chose who answered the task, and the owner has graded that answer."""
    local = task.episode and task.episode.route != "upstream"
    return bool(local and task.seq > since and task.has_verdict and _answer(task))


def _answer(task: Task) -> Output | None:
    return task.expected or (task.episode.output if task.episode else None)


def _as_memory(task: Task) -> Memory:
    answer = _answer(task)
    assert answer
    return Memory(task.seq, task.id, task.input, answer, task.graded_seq or 0, task.steps)
