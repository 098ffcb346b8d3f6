"""How an agent's live answers were graded, beside what a plain look-up would have said."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.answer_judge import JudgeOutage, NoVerdict
from habitd.store.experience import Task, lesson, memory_seq
from habitd.store.history import History
from habitd.store.reader import Reader

RECENT = 100  # graded answers, over which accuracy is taken
MOST = 2000  # graded answers on the page's curve
PATIENCE = 1.0  # seconds that a figure waits for a judge's verdicts


@dataclass(frozen=True)
class GradedAnswer:
    seq: int  # of the task
    reward: float
    baseline: float  # the look-up's score; 0 if feedback never said what was right
    adapter: str | None


class OnlineAccuracy:
    """Grading may run SQL, so each grade is kept, under its task and that task's last change.

    An answer on which a judge has given no verdict yet is left out.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._rewards: LRUCache[tuple[int, int], float] = LRUCache(8 * MOST)
        self._baselines: LRUCache[tuple[int, int], float] = LRUCache(8 * MOST)

    async def recent_rewards(self, agent: Agent) -> list[float]:
        tasks = self._reader.graded_episodes(agent.name, RECENT)
        await self._grade_answers(agent, tasks)
        return [self._rewards[key] for key in map(_key, tasks) if key in self._rewards]

    async def accuracy(self, agent: Agent) -> float | None:
        rewards = await self.recent_rewards(agent)
        return sum(rewards) / len(rewards) if rewards else None

    async def graded_answers(self, agent: Agent, history: History) -> list[GradedAnswer]:
        """The latest graded answers, in the order of their tasks."""
        tasks = self._reader.graded_episodes(agent.name, MOST)
        await self._grade_answers(agent, tasks)
        await self._grade_look_ups(agent, tasks, history)
        return [
            GradedAnswer(task.seq, self._rewards[key], self._baselines[key], task.episode.adapter)
            for task in sorted(tasks, key=lambda task: task.seq)
            if task.episode and (key := _key(task)) in self._rewards and key in self._baselines
        ]

    async def _grade_answers(self, agent: Agent, tasks: Sequence[Task]) -> None:
        await _fill(self._rewards, agent, tasks, lambda task: reward_of(agent, task))

    async def _grade_look_ups(self, agent: Agent, tasks: Sequence[Task], history: History) -> None:
        looked_up = [
            (source, task)
            for task in tasks
            if _key(task) not in self._baselines and task.episode and task.episode.baseline
            for source in self._reader.tasks_at([memory_seq(task.episode.baseline)])
        ]
        seen = zip(await history.as_seen(looked_up), looked_up, strict=True)
        guesses = {task.seq: lesson([source]).memory for source, (_, task) in seen}

        async def grade(task: Task) -> float:
            if (guess := guesses.get(task.seq)) and (truth := lesson([task]).verified):
                return await agent.grade(task.input, guess.answer, truth.answer)
            return 0.0

        await _fill(self._baselines, agent, tasks, grade)


async def _fill(
    grades: MutableMapping[tuple[int, int], float],
    agent: Agent,
    tasks: Sequence[Task],
    grade: Callable[[Task], Awaitable[float]],
) -> None:
    """Adds the grades that are missing. If a judge is down or slow, the next call goes on."""
    deadline = asyncio.get_running_loop().time() + PATIENCE if agent.judge else None
    for task in (task for task in tasks if _key(task) not in grades):
        with suppress(NoVerdict):
            try:
                async with asyncio.timeout_at(deadline):
                    grades[_key(task)] = await grade(task)
            except (TimeoutError, JudgeOutage):
                return


def _key(task: Task) -> tuple[int, int]:
    return task.seq, task.changed_seq


async def reward_of(agent: Agent, task: Task) -> float:
    """A graded answer's reward: by the later of the given reward and the expected answer."""
    assert task.episode
    if is_rewarded(task) or not task.expected:
        return task.reward or 0.0
    return await agent.grade(task.input, task.episode.output, task.expected)


def is_rewarded(task: Task) -> bool:
    return task.reward is not None and (task.reward_seq or 0) >= (task.expected_seq or 0)
