"""How an agent's live answers were graded, beside what a plain look-up would have said."""

from dataclasses import dataclass

from cachetools import LRUCache

from habitd.daemon.agent.agent import Agent
from habitd.store.experience import Task, lesson, memory_seq
from habitd.store.reader import Reader

RECENT = 100  # graded answers, over which accuracy is taken
MOST = 2000  # graded answers on the dashboard's curve


@dataclass(frozen=True)
class GradedAnswer:
    seq: int  # of the task
    reward: float
    baseline: bool  # whether the look-up was right; False if feedback never said what was
    adapter: str | None


class OnlineAccuracy:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._cache: LRUCache[int, GradedAnswer] = LRUCache(8 * MOST)  # as grading may run SQL

    async def graded_answers(self, agent: Agent, most: int = MOST) -> list[GradedAnswer]:
        """The latest graded answers, in the order of their tasks."""
        answers = []
        for task in self._reader.graded_episodes(agent.name, most):
            if not (graded := self._cache.get(task.changed_seq)) or graded.seq != task.seq:
                graded = self._cache[task.changed_seq] = await self._grade(agent, task)
            answers.append(graded)
        return sorted(answers, key=lambda graded: graded.seq)

    async def accuracy(self, agent: Agent) -> float | None:
        rewards = [graded.reward for graded in await self.graded_answers(agent, RECENT)]
        return sum(rewards) / len(rewards) if rewards else None

    async def _grade(self, agent: Agent, task: Task) -> GradedAnswer:
        assert task.episode
        voted = task.episode.baseline
        guess = lesson(self._reader.tasks_at([memory_seq(voted)] if voted else [])).memory
        truth, same = lesson([task]).memory, False
        if guess and truth:
            same = await agent.grade(guess.answer, truth.answer) == 1
        return GradedAnswer(task.seq, await reward_of(agent, task), same, task.episode.adapter)


async def reward_of(agent: Agent, task: Task) -> float:
    """A graded answer's reward: by the later of the given reward and the expected answer."""
    assert task.episode
    if is_rewarded(task) or not task.expected:
        return task.reward or 0.0
    return await agent.grade(task.episode.output, task.expected)


def is_rewarded(task: Task) -> bool:
    return task.reward is not None and (task.reward_seq or 0) >= (task.expected_seq or 0)
