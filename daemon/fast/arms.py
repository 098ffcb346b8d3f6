"""One task under one arm of an evaluation. Nothing is logged, so nothing is learnt."""

import asyncio
import time
from dataclasses import dataclass

from habitd.daemon.agent.forms.form import unknown
from habitd.daemon.agent.loop import answer, look_up
from habitd.daemon.agent.policy import Policy
from habitd.daemon.payloads import ARMS, ExampleIn
from habitd.daemon.roster import Agent
from habitd.store.errors import HabitError
from habitd.store.events import Answer


@dataclass(frozen=True)
class Score:
    correct: bool
    output: Answer
    ms: float
    prompt_tokens: int


async def score(agent: Agent, policy: Policy, arm: str, example: ExampleIn) -> Score:
    if arm not in ARMS:
        raise HabitError(unknown("arm", arm, ARMS))
    start = time.monotonic()
    vector, index = await agent.bank.embed(example.input), await agent.bank.current()
    remembers = arm in ("neighbour", "memory", "served")
    recall = index.recall(example.input, vector) if remembers else index.recall_nothing(vector)
    if arm == "neighbour":
        outcome = look_up(agent.form, recall)
    else:
        adapter = agent.shelf.serving().gguf if arm in ("adapter", "served") else None
        outcome = await answer(agent.prompter, policy, example.input, recall, adapter)
    ms = round(1000 * (time.monotonic() - start), 1)
    correct = await asyncio.to_thread(agent.form.same, outcome.output, example.expected)
    return Score(correct, outcome.output, ms, outcome.prompt_tokens)
