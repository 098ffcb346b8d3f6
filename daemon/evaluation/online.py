"""How an agent's live answers were graded, beside what a plain look-up would have said."""

from dataclasses import dataclass

from cachetools import LRUCache

from habitd.daemon.agent.agent import Agent
from habitd.store.experience import Task, lesson, memory_seq
from habitd.store.reader import Reader

RECENT = 100  # graded answers, over which accuracy is taken
MOST = 2000


@dataclass(frozen=True)
class GradedAnswer:
    seq: int  # of the task
    reward: float
    baseline: bool  # false too if feedback never said what was right
    adapter: str | None


class OnlineAccuracy:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._marks: LRUCache[int, GradedAnswer] = LRUCache(8 * MOST)  # as comparing may run SQL

    async def marks(self, agent: Agent, most: int = MOST) -> list[GradedAnswer]:
        """The latest, in the order of their tasks."""
        marks = []
        for task in self._reader.graded_episodes(agent.name, most):
            if not (mark := self._marks.get(task.changed_seq)) or mark.seq != task.seq:
                mark = self._marks[task.changed_seq] = await self._mark(agent, task)
            marks.append(mark)
        return sorted(marks, key=lambda mark: mark.seq)

    async def accuracy(self, agent: Agent) -> float | None:
        marks = await self.marks(agent, RECENT)
        return sum(mark.reward for mark in marks) / len(marks) if marks else None

    async def _mark(self, agent: Agent, task: Task) -> GradedAnswer:
        assert task.episode
        voted = task.episode.baseline
        guess = lesson(self._reader.tasks_at([memory_seq(voted)] if voted else [])).memory
        truth, same = lesson([task]).memory, False
        if guess and truth:
            same = await agent.grade(guess.answer, truth.answer) == 1
        return GradedAnswer(task.seq, await reward_of(agent, task), same, task.episode.adapter)


async def reward_of(agent: Agent, task: Task) -> float:
    """Of a graded answer: by the later of the reward and the expected answer."""
    assert task.episode
    if is_rewarded(task) or not task.expected:
        return task.reward or 0.0
    return await agent.grade(task.episode.output, task.expected)


def is_rewarded(task: Task) -> bool:
    return task.reward is not None and (task.reward_seq or 0) >= (task.expected_seq or 0)
