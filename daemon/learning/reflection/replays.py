"""Measuring a memory directly: the same verified task, with it and without it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.router import Deployment, answer
from habitd.daemon.agent.routes import FullPrompt
from habitd.daemon.agent.selection import default_context
from habitd.daemon.memory.attribution import CLEAR_LEAD, harm, replay_gains
from habitd.daemon.memory.index import Index
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import Policy
from habitd.store.events import Replayed
from habitd.store.experience import HoldoutFilter, Memory, memory_seq
from habitd.store.reader import Sample
from habitd.store.wording import has_phrase

# Replays of one memory under one adapter: if it changes nothing, if it is not behind, and at all.
INERT, USUAL, MOST = 4, 8, 16
RIGHT_CHOICE = 0.5  # the reward of the right tool with wrong arguments
_ROUTES = (FullPrompt(model_selects=False),)  # only these show the memory for certain


async def replays(
    agent: Agent, policy: Policy, picked_lately: Iterable[str]
) -> AsyncIterator[Replayed]:
    """The caller logs each before it takes the next."""
    index = await agent.memory.current()
    adapter = agent.adapters.serving().adapter
    for memory in _suspects(agent, index, picked_lately):
        await asyncio.sleep(0)
        if _decided(agent, memory, adapter):
            continue
        done = {one.task for one in _replayed(agent, memory, adapter)}
        for task in (task for task in _witnesses(agent, index, memory) if task.task not in done):
            deployment = replace(await agent.deployment(adapter), routes=_ROUTES)
            recall = await agent.recall(task.input, deployment, HoldoutFilter(own=task.draw))
            if _decided(agent, memory, adapter):
                break
            sides = (_insisting(recall, memory), recall.without([memory]))
            if memory in default_context(agent.prompter, sides[0]).picked:
                rewards = await asyncio.gather(
                    *(_reward(agent, deployment, policy, side, task) for side in sides)
                )
                yield Replayed(
                    agent=agent.name,
                    id=task.task,
                    memory=memory,
                    adapter=adapter,
                    draw=task.draw,
                    reward_with=rewards[0],
                    reward_without=rewards[1],
                )


def _suspects(agent: Agent, index: Index, picked_lately: Iterable[str]) -> list[str]:
    """The owner's notes, then what goes with poor rewards, then the agent's guesses.

    A note that names a label, tool or column can do the most harm, and next one near many tasks.
    """
    bank = agent.memory
    notes = bank.notes.tips_and_skills()[::-1]
    owners = [note for note in notes if note.noted.author == "owner"]
    owners.sort(key=lambda n: (not n.noted.mentions, -index.closeness(bank.notes.vector(n))))
    poor = [id for id in picked_lately if bank.value_of(id).failing]
    ids = dict.fromkeys([*(note.id for note in owners), *poor, *(note.id for note in notes)])
    return [id for id in ids if not bank.catalogue.standing(id).pinned]


def _witnesses(agent: Agent, index: Index, memory: str) -> list[Memory]:
    """What the owner said is judged only by tasks that were graded later: the rules may be new."""
    bank = agent.memory
    since = bank.catalogue.standing(memory).since
    if note := bank.catalogue.notes.get(memory):
        text, vector = note.noted.cue, bank.notes.vector(note)
        since = since if note.noted.author == "owner" else 0
    elif trajectory := bank.trajectories.memories([memory_seq(memory)])[0]:
        text, vector = trajectory.input, index.vector(trajectory)
        since = max(since, trajectory.since)
    else:
        return []
    near = index.recall(text, vector, HoldoutFilter(below=index.held_out_share)).neighbours
    phrase = (note and note.noted.phrase) or ""
    later = (task for task in near if task.since > since and has_phrase(task.input, phrase))
    return [task for task in later if not task.invention and agent.prompter.fits(task.input)]


def _replayed(agent: Agent, memory: str, adapter: str | None) -> list[Sample]:
    return [s for s in agent.memory.value_of(memory).samples if s.paired and s.adapter == adapter]


def _decided(agent: Agent, memory: str, adapter: str | None) -> bool:
    gains = replay_gains(samples := _replayed(agent, memory, adapter))
    enough = MOST if sum(gains) < 0 else USUAL if any(gains) else INERT
    return len(gains) >= enough or sum(gains) >= CLEAR_LEAD or bool(harm(samples))


def _insisting(recall: Recall, memory: str) -> Recall:
    offers = (replace(one, pinned=True) if one.note.id == memory else one for one in recall.offers)
    return replace(recall, offers=tuple(offers))


async def _reward(
    agent: Agent, deployment: Deployment, policy: Policy, recall: Recall, task: Memory
) -> float:
    """The metric, with part marks for the right choice: a wrong answer can still get worse."""
    output = (await answer(agent.dry_run(recall, task.calls), deployment, policy)).output
    chose_right = output and agent.format.choice(output) == agent.format.choice(task.answer)
    return max(await agent.grade(output, task.answer), RIGHT_CHOICE if chose_right else 0)
