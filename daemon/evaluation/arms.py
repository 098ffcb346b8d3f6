"""`habitd eval`: scores examples under one arm. Nothing is logged, so nothing is learnt."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import Arm, Score
from habitd.daemon.agent.router import Deployment, answer
from habitd.daemon.agent.routes import LookUp
from habitd.daemon.models.base import Policy
from habitd.store.knowledge import NO_KNOWLEDGE
from habitd.store.outputs import Output


async def deployment_for(agent: Agent, arm: Arm) -> Deployment:
    match arm:
        case "base":
            return Deployment(memory=False)
        case "neighbour":
            return Deployment(knowledge=NO_KNOWLEDGE, routes=(LookUp(),))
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
    ms = None if batch[1:] else round(1000 * (time.monotonic() - start), 1)
    return [
        Score(
            correct=await agent.grade(outcome.output, expected) == 1,
            output=outcome.output,
            ms=ms,
            **vars(outcome.usage),
            route=outcome.route,
            confidence=outcome.confidence,
            score=outcome.score,
        )
        for (_, expected), outcome in zip(batch, outcomes, strict=True)
    ]
