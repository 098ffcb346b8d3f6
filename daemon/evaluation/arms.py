"""`habitd eval`: scores examples under one arm. Nothing is logged, so nothing is learnt."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import Arm, Score
from habitd.daemon.agent.router import Deployment, answer
from habitd.daemon.agent.routes import LookUp, Outcome
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.models.base import Policy
from habitd.store.errors import Conflict
from habitd.store.experience import Memory
from habitd.store.knowledge import NO_KNOWLEDGE
from habitd.store.outputs import Output


async def deployment_for(agent: Agent, arm: Arm) -> Deployment:
    match arm:
        case "base":
            return Deployment(memory=False)
        case "neighbour":
            return Deployment(knowledge=NO_KNOWLEDGE, routes=(LookUp(),), rules=False)
        case "memory":
            return await agent.deployment(None)
        case "adapter":
            return replace(await agent.deployment(agent.adapters.serving().adapter), memory=False)
        case "served":
            return await agent.in_service()


async def score(
    agent: Agent, policy: Policy, arm: Arm, batch: Sequence[tuple[str, Output]]
) -> list[Score]:
    """Answers each input, all in one batch, and grades it against its expected output."""
    start, deployment = time.monotonic(), await deployment_for(agent, arm)
    queries = [agent.dry_run(await agent.recall(input, deployment)) for input, _ in batch]
    outcomes = await asyncio.gather(*(answer(query, deployment, policy) for query in queries))
    ms = _milliseconds(start, len(batch))

    async def graded(outcome: Outcome, input: str, expected: Output) -> Score:
        value = await agent.grade(input, outcome.output, expected)
        return _score(agent, outcome, expected, value, ms)

    pairs = zip(outcomes, batch, strict=True)
    return await asyncio.gather(*(graded(outcome, *row) for outcome, row in pairs))


async def score_held_out(evaluator: Evaluator, arm: Arm, memories: Sequence[str]) -> list[Score]:
    """Like `score`, for held-out tasks. They are hidden from recall, as in the gate."""
    held_out = {task.id: task for task in evaluator.tasks}
    if not held_out.keys() >= {*memories}:
        raise Conflict("feedback has changed the held-out tasks meanwhile: run this again")
    deployment = await deployment_for(evaluator.agent, arm)
    return await score_tasks(evaluator, deployment, [held_out[id] for id in memories])


async def score_tasks(
    evaluator: Evaluator, deployment: Deployment, tasks: Sequence[Memory]
) -> list[Score]:
    agent, start = evaluator.agent, time.monotonic()
    trials = await evaluator.run(deployment, tasks)
    ms = _milliseconds(start, len(tasks))
    return [
        _score(agent, trial.outcome, task.answer, trial.score, ms)
        for task, trial in zip(tasks, trials, strict=True)
    ]


def _milliseconds(start: float, rows: int) -> float | None:
    return round(1000 * (time.monotonic() - start), 1) if rows == 1 else None


def _score(
    agent: Agent, outcome: Outcome, expected: Output, value: float, ms: float | None
) -> Score:
    def label(output: Output | None) -> str | None:
        return agent.format.choice(output) if output and agent.format.has_classes else None

    return Score(
        correct=agent.is_correct(value, outcome.output, expected),
        metric=agent.spec.graded_by,
        value=value,
        output=outcome.output,
        ms=ms,
        **vars(outcome.usage),
        route=outcome.route,
        confidence=outcome.confidence,
        score=outcome.score,
        label=label(outcome.output),
        expected_label=label(expected),
    )
