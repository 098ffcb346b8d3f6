"""Tasks under one arm of an evaluation. Nothing is logged, so nothing is learnt."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.confidence import confidence
from habitd.daemon.agent.generate import Actor, Outcome
from habitd.daemon.agent.payloads import ARMS, ExampleIn
from habitd.daemon.agent.router import answer, look_up
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import Policy
from habitd.daemon.text import unknown
from habitd.daemon.tools.executor import ToolExecutor
from habitd.store.errors import HabitError
from habitd.store.events import Answer, Route
from habitd.store.registry import Serving


@dataclass(frozen=True)
class Score:
    correct: bool
    output: Answer
    ms: float | None  # only of a row that ran alone
    prompt_tokens: int
    output_tokens: int
    route: Route
    confidence: float
    score: float  # before calibration


async def score(agent: Agent, policy: Policy, arm: str, batch: Sequence[ExampleIn]) -> list[Score]:
    if arm not in ARMS:
        raise HabitError(unknown("arm", arm, ARMS))
    start = time.monotonic()
    serving = agent.adapters.serving() if arm in ("adapter", "served") else Serving()
    shortcuts = serving.shortcuts if arm == "served" else None
    await agent.memory.current()
    knowledge = agent.memory.versions.of(serving.adapter)

    async def recalled(input: str) -> Recall:
        if arm in ("memory", "served"):
            return await agent.memory.recall(input, knowledge=knowledge)
        vector, index = await agent.memory.embed(input), await agent.memory.current()
        return (index.recall if arm == "neighbour" else index.recall_nothing)(input, vector)

    async def solve(recall: Recall) -> Outcome:
        if arm == "neighbour":
            return look_up(agent.format, recall)
        actor = Actor(agent.prompter, policy, serving.gguf)
        return await answer(actor, recall, ToolExecutor(agent.toolbox), shortcuts)

    recalls = [await recalled(row.input) for row in batch]
    outcomes = await asyncio.gather(*map(solve, recalls))
    gauge = agent.adapters.gauge(serving.adapter) if arm == "served" else None
    ms = None if batch[1:] else round(1000 * (time.monotonic() - start), 1)
    return [
        Score(
            await asyncio.to_thread(agent.format.same, outcome.output, example.expected),
            outcome.output,
            ms,
            outcome.prompt_tokens,
            outcome.output_tokens,
            outcome.route,
            confidence(gauge, agent.format, recall, outcome),
            outcome.confidence,
        )
        for example, recall, outcome in zip(batch, recalls, outcomes, strict=True)
    ]
