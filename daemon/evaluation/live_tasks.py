"""The tasks that have come since a candidate was trained, and what their feedback can show."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.router import Deployment
from habitd.daemon.background import Deadline
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.evaluation.gate import MOST_TESTED, Evidence
from habitd.daemon.evaluation.online import is_rewarded
from habitd.daemon.models.base import BATCH
from habitd.store.adapters import Adapter
from habitd.store.events import Judged
from habitd.store.experience import Memory, Task, holding, lesson, split_hash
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
    async def of(
        cls, reader: Reader, agent: Agent, adapter: Adapter, held_out: Sequence[Memory]
    ) -> "Untested":
        """No input counts twice, in any spelling, nor one that either side was trained on."""
        index, against = await agent.memory.current(), agent.adapters.serving(adapter.id).adapter
        tested = reader.tasks_at(Evidence.of(adapter.verdict, against).tasks)
        seen = {split_hash(task.input) for task in tested}

        def is_new(draw: float) -> bool:
            new = draw not in seen
            seen.add(draw)
            return new

        sides = filter(None, (adapter.trained, agent.adapters.trained(against)))
        split_since = split_of(adapter.verdict)
        since = split_since or max(side.saw for side in sides)
        later = [
            task
            for task in reader.new_inputs(agent.name, since, 2 * MOST_TESTED)
            if is_new(draw := split_hash(task.input))
            and not index.has_twin(task.seq, draw)
            and agent.prompter.fits(task.input)
        ]
        if split_since:
            return cls([], [], _by_a_coin(later, {adapter.id, against}))
        verified = (lesson(holding([task])).memory for task in later)
        return cls([one for one in held_out if is_new(one.draw)], [*filter(None, verified)], [])

    def __len__(self) -> int:
        return len(self.held_out) + len(self.live) + len(self.split)


def is_one_sided(reader: Reader, agent: str) -> bool:
    """Whether the right answer becomes known mostly when habitd gave it, or only when it did not.

    The first is feedback by reward or praise alone. The second is an owner who only corrects
    mistakes. In both, the tasks with a known answer would flatter one side of a comparison.
    """
    graded = reader.graded_episodes(agent, RECENT)
    if len(graded) < FEWEST:
        return False
    corrected = sum(_is_corrected(task) for task in graded)
    if sum(not lesson([task]).memory for task in graded) > corrected:
        return True
    answered = reader.answered(agent, RECENT)
    mostly_silent = sum(task.has_verdict for task in answered) < (1 - SELDOM) * len(answered)
    return mostly_silent and not SELDOM <= corrected / len(graded) <= 1 - SELDOM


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
        if evidence.settled or (start and deadline.passed):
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


def _by_a_coin(tasks: Sequence[Task], sides: Collection[str | None]) -> list[Task]:
    """The graded answers that the two sides have shared, since any third adapter last served."""
    shared: list[Task] = []
    for task in sorted(tasks, key=lambda task: task.seq):
        episode, chat = task.episode, task.framing
        if not episode or episode.route == "upstream" or (chat and chat.steps):
            continue
        if episode.adapter not in sides:
            shared.clear()
        elif task.has_verdict and _answer(task):
            shared.append(task)
    return shared


def _answer(task: Task) -> Output | None:
    return task.expected or (task.episode.output if task.episode else None)


def _as_memory(task: Task) -> Memory:
    answer = _answer(task)
    assert answer
    return Memory(task.seq, task.id, task.input, answer, task.graded_seq or 0, task.steps)
