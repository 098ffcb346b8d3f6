"""What the page's first tab shows of an agent: its job, its accuracy and its learning curve."""

from itertools import pairwise
from typing import Any

from habitd.daemon.agent.agent import Agent
from habitd.daemon.evaluation.online import GradedAnswer
from habitd.daemon.server.app import Core
from habitd.daemon.server.web.training import WANTED
from habitd.store.history import History

POINTS = 120


async def overview(core: Core, agent: Agent) -> dict[str, Any]:
    rewards = await core.accuracy.recent_rewards(agent)
    return {
        "instructions": agent.spec.instructions,
        "labels": agent.spec.labels or (),
        "tools": [tool.name for tool in agent.format.tools],
        "acts": agent.actions.acts,
        "examples": len(await agent.memory.current()),
        "wanted": WANTED,
        "accuracy": {"right": sum(rewards), "of": len(rewards)},
        "curve": curve(await core.accuracy.graded_answers(agent, History(core.folder.log))),
    }


def curve(answers: list[GradedAnswer]) -> dict[str, Any]:
    """Rolling accuracy of the agent and of its baseline, and where the adapter changed."""
    window, step = min(max(len(answers) // 6, 5), 100), -(-len(answers) // POINTS) or 1
    points = []
    for end in reversed(range(len(answers), min(window // 2, len(answers) - 1), -step)):
        if recent := answers[max(end - window, 0) : end]:
            ours = sum(answer.reward for answer in recent) / len(recent)
            theirs = sum(answer.baseline for answer in recent) / len(recent)
            points.append({"at": end, "agent": ours, "baseline": theirs})
    swaps = [
        {"at": at, "adapter": answer.adapter}
        for at, (before, answer) in enumerate(pairwise(answers), 1)
        if answer.adapter != before.adapter
    ]
    return {"window": window, "graded": len(answers), "points": points, "swaps": swaps}
