"""The environment's quests that exploring has not solved, as tasks for GRPO."""

import itertools
from collections.abc import Mapping

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.rollout import DONE
from habitd.daemon.agent.selection import default_context
from habitd.daemon.config.job import Example
from habitd.store.events import Invention
from habitd.store.experience import HoldoutFilter, Memory
from habitd.store.outputs import Text

MOST = 200


async def unsolved(agent: Agent, quests: Mapping[str, str], share: float) -> tuple[Example, ...]:
    """From each world's quest, those with no solution in memory, and what serving would show.

    They are in no log, so their `seq` is negative.
    """
    deployment, about = await agent.deployment(None), agent.memory.trajectories.about
    left = ((w, q) for w, q in quests.items() if agent.prompter.fits(q) and not about(q).memory)
    examples = []
    for n, (world, quest) in enumerate([*itertools.islice(left, MOST)], 1):
        recall = await agent.recall(quest, deployment, HoldoutFilter(share), templates=False)
        task = Memory(-n, world, quest, Text(DONE), invention=Invention(world=world, way="quest"))
        shown = default_context(agent.prompter, recall).shown
        examples.append(Example(memory=task, shown=tuple(shown)))
    return tuple(examples)
