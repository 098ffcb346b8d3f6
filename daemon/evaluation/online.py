"""How an agent's live answers were graded, beside what a plain look-up would have said."""

from dataclasses import dataclass

from cachetools import LRUCache

from habitd.daemon.agent.agent import Agent
from habitd.store.experience import Task, lesson, memory_seq
from habitd.store.history import History
from habitd.store.reader import Reader

RECENT = 100  # graded answers, over which accuracy is taken
MOST = 2000  # graded answers on the page's curve


@dataclass(frozen=True)
class GradedAnswer:
    seq: int  # of the task
    reward: float
    baseline: bool  # whether the look-up was right; False if feedback never said what was
    adapter: str | None


class OnlineAccuracy:
    """Grading may run SQL, so each grade is kept, under its task and that task's last change."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._rewards: LRUCache[tuple[int, int], float] = LRUCache(8 * MOST)
        self._baselines: LRUCache[tuple[int, int], bool] = LRUCache(8 * MOST)

    async def recent_rewards(self, agent: Agent) -> list[float]:
        tasks = self._reader.graded_episodes(agent.name, RECENT)
        return [await self._reward(agent, task) for task in tasks]

    async def accuracy(self, agent: Agent) -> float | None:
        rewards = await self.recent_rewards(agent)
        return sum(rewards) / len(rewards) if rewards else None

    async def graded_answers(self, agent: Agent, history: History) -> list[GradedAnswer]:
        """The latest graded answers, in the order of their tasks."""
        tasks = sorted(self._reader.graded_episodes(agent.name, MOST), key=lambda task: task.seq)
        right = {task.seq: self._baselines.get(_key(task)) for task in tasks}
        looked_up = [
            (source, task)
            for task in tasks
            if right[task.seq] is None and task.episode and task.episode.baseline
            for source in self._reader.tasks_at([memory_seq(task.episode.baseline)])
        ]
        for source, (_, task) in zip(await history.as_seen(looked_up), looked_up, strict=True):
            guess, truth = lesson([source]).memory, lesson([task]).memory
            same = bool(guess and truth and await agent.grade(guess.answer, truth.answer) == 1)
            right[task.seq] = self._baselines[_key(task)] = same
        return [
            GradedAnswer(t.seq, await self._reward(agent, t), bool(right[t.seq]), t.episode.adapter)
            for t in tasks
            if t.episode
        ]

    async def _reward(self, agent: Agent, task: Task) -> float:
        if (reward := self._rewards.get(_key(task))) is None:
            reward = self._rewards[_key(task)] = await reward_of(agent, task)
        return reward


def _key(task: Task) -> tuple[int, int]:
    return task.seq, task.changed_seq


async def reward_of(agent: Agent, task: Task) -> float:
    """A graded answer's reward: by the later of the given reward and the expected answer."""
    assert task.episode
    if is_rewarded(task) or not task.expected:
        return task.reward or 0.0
    return await agent.grade(task.episode.output, task.expected)


def is_rewarded(task: Task) -> bool:
    return task.reward is not None and (task.reward_seq or 0) >= (task.expected_seq or 0)
