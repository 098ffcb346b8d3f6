"""Tasks under one arm of an evaluation. Nothing is logged, so nothing is learnt."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from habitd.daemon.agent.forms.form import unknown
from habitd.daemon.agent.loop import Outcome, answer, look_up
from habitd.daemon.agent.policy import Policy
from habitd.daemon.payloads import ARMS, ExampleIn
from habitd.daemon.roster import Agent
from habitd.store.errors import HabitError
from habitd.store.events import Answer, Route
from habitd.store.shelf import Serving
from habitd.store.vectors import Vector


@dataclass(frozen=True)
class Score:
    correct: bool
    output: Answer
    ms: float | None  # only of a row that ran alone
    prompt_tokens: int
    route: Route


async def score(agent: Agent, policy: Policy, arm: str, batch: Sequence[ExampleIn]) -> list[Score]:
    if arm not in ARMS:
        raise HabitError(unknown("arm", arm, ARMS))
    start = time.monotonic()
    vectors = [await agent.bank.embed(example.input) for example in batch]
    index = await agent.bank.current()
    serving = agent.shelf.serving() if arm in ("adapter", "served") else Serving()
    shortcuts = serving.shortcuts if arm == "served" else None

    async def solve(example: ExampleIn, vector: Vector) -> Outcome:
        remembers = arm in ("neighbour", "memory", "served")
        recall = index.recall(example.input, vector) if remembers else index.recall_nothing(vector)
        if arm == "neighbour":
            return look_up(agent.form, recall)
        return await answer(agent.prompter, policy, example.input, recall, serving.gguf, shortcuts)

    outcomes = await asyncio.gather(*map(solve, batch, vectors))
    ms = None if batch[1:] else round(1000 * (time.monotonic() - start), 1)
    return [
        Score(
            await asyncio.to_thread(agent.form.same, outcome.output, example.expected),
            outcome.output,
            ms,
            outcome.prompt_tokens,
            outcome.route,
        )
        for example, outcome in zip(batch, outcomes, strict=True)
    ]
