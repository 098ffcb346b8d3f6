"""What the page shows of one agent: its curve, the answers to review, and its cycles."""

from itertools import pairwise
from typing import Any

from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent
from habitd.daemon.evaluation.online import GradedAnswer
from habitd.store.experience import Task, lesson, memory_seq
from habitd.store.outputs import Text
from habitd.store.reader import Reader

POINTS = 120
LOOK_BACK, INBOX, CHOICES = 500, 50, 5
CHANGES = 30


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


def inbox(agent: Agent, reader: Reader) -> list[dict[str, Any]]:
    """Recent answers without feedback, the least sure first."""
    waiting = [
        (task, task.episode)
        for task in reader.answered(agent.name, LOOK_BACK)
        if task.episode and not task.feedback and task.episode.route != "remembered"
    ]
    return [
        {"id": task.id, "input": task.input, "choices": _choices(agent, reader, task)}
        | episode.model_dump(include={"output", "confidence", "unsure", "error"})
        for task, episode in sorted(waiting, key=lambda pair: pair[1].confidence)[:INBOX]
    ]


def changes(agent: Agent, reader: Reader) -> dict[str, dict[str, list[str]]]:
    """By adapter, the inputs that its gate saw fixed and broken. Erased ones drop out."""
    found = {}
    for adapter in agent.adapters.all():
        changed = adapter.verdict.changed if adapter.verdict else {}
        found[adapter.id] = {
            name: [
                t.input
                for t in reader.tasks_at([s for s in changed if changed[s] == way][:CHANGES])
            ]
            for name, way in (("fixed", True), ("broke", False))
        }
    return found


def _choices(agent: Agent, reader: Reader, task: Task) -> list[JsonValue]:
    """Corrections to offer on a key each: the neighbours' answers, then the declared labels."""
    assert task.episode
    seqs = [memory_seq(id) for id in task.episode.offered[: 3 * CHOICES]]
    near = sorted(reader.tasks_at(seqs), key=lambda one: seqs.index(one.seq))
    answers = [memory.answer for one in near if (memory := lesson([one]).memory)]
    distinct = {one.identity: one for one in (*answers, *map(Text, agent.spec.labels or ()))}
    return [one.value for one in distinct.values() if one != task.episode.output][:CHOICES]
