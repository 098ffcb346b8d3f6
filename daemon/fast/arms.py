"""Tasks under one arm of an evaluation. Nothing is logged, so nothing is learnt."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from habitd.daemon.agent import doubt
from habitd.daemon.agent.actor import Actor, Outcome
from habitd.daemon.agent.forms.form import unknown
from habitd.daemon.agent.loop import answer, look_up
from habitd.daemon.agent.policy import Policy
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.workbench import Workbench
from habitd.daemon.payloads import ARMS, ExampleIn
from habitd.daemon.roster import Agent
from habitd.store.errors import HabitError
from habitd.store.events import Answer, Route
from habitd.store.shelf import Serving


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
    serving = agent.shelf.serving() if arm in ("adapter", "served") else Serving()
    shortcuts = serving.shortcuts if arm == "served" else None
    await agent.bank.current()
    knowledge = agent.bank.versions.of(serving.adapter)

    async def recalled(input: str) -> Recall:
        if arm in ("memory", "served"):
            return await agent.bank.recall(input, knowledge=knowledge)
        vector, index = await agent.bank.embed(input), await agent.bank.current()
        return (index.recall if arm == "neighbour" else index.recall_nothing)(input, vector)

    async def solve(recall: Recall) -> Outcome:
        if arm == "neighbour":
            return look_up(agent.form, recall)
        actor = Actor(agent.prompter, policy, serving.gguf)
        return await answer(actor, recall, Workbench(agent.kit), shortcuts)

    recalls = [await recalled(row.input) for row in batch]
    outcomes = await asyncio.gather(*map(solve, recalls))
    gauge = agent.shelf.gauge(serving.adapter) if arm == "served" else None
    ms = None if batch[1:] else round(1000 * (time.monotonic() - start), 1)
    return [
        Score(
            await asyncio.to_thread(agent.form.same, outcome.output, example.expected),
            outcome.output,
            ms,
            outcome.prompt_tokens,
            outcome.output_tokens,
            outcome.route,
            doubt.confidence(gauge, agent.form, recall, outcome),
            outcome.confidence,
        )
        for example, recall, outcome in zip(batch, recalls, outcomes, strict=True)
    ]
