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
RIGHT_CHOICE = 0.5  # the least reward of the right tool, whatever its arguments
_ROUTES = (FullPrompt(model_selects=False),)  # only these show the memory for certain


async def replays(
    agent: Agent, policy: Policy, picked_lately: Iterable[str]
) -> AsyncIterator[Replayed]:
    """Replays tasks for the memories most in doubt. The caller logs each before the next."""
    index = await agent.memory.current()
    adapter = agent.adapters.serving().adapter
    for memory in _to_test(agent, index, picked_lately):
        await asyncio.sleep(0)
        if _decided(agent, memory, adapter):
            continue
        done = {one.task for one in _replayed(agent, memory, adapter)}
        for task in (task for task in _test_tasks(agent, index, memory) if task.task not in done):
            deployment = replace(await agent.deployment(adapter), routes=_ROUTES)
            recall = await agent.recall(task.input, deployment, HoldoutFilter(own=task.draw))
            if _decided(agent, memory, adapter):
                break
            sides = (_pinning(recall, memory), recall.without([memory]))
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


def _to_test(agent: Agent, index: Index, picked_lately: Iterable[str]) -> list[str]:
    """What to test, in order: the owner's notes, those with poor rewards, the agent's notes.

    Notes that name a label, tool or column can do the most harm; next, those near many tasks.
    """
    notes = agent.memory.notes.tips_and_skills()[::-1]
    owners = [note for note in notes if note.noted.author == "owner"]
    vector = agent.memory.notes.vector
    owners.sort(key=lambda note: (not note.noted.mentions, -index.closeness(vector(note))))
    poor = [id for id in picked_lately if agent.memory.value_of(id).failing]
    ids = dict.fromkeys([*(note.id for note in owners), *poor, *(note.id for note in notes)])
    return [id for id in ids if not agent.memory.catalogue.standing(id).pinned]


def _test_tasks(agent: Agent, index: Index, memory: str) -> list[Memory]:
    """The tasks to replay. Only later ones judge what the owner said: the rules may be new."""
    since = agent.memory.catalogue.standing(memory).since
    if note := agent.memory.catalogue.notes.get(memory):
        text, vector = note.noted.cue, agent.memory.notes.vector(note)
        since = since if note.noted.author == "owner" else 0
    elif trajectory := agent.memory.trajectories.memories([memory_seq(memory)])[0]:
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


def _pinning(recall: Recall, memory: str) -> Recall:
    offers = (replace(one, pinned=True) if one.note.id == memory else one for one in recall.offers)
    return replace(recall, offers=tuple(offers))


async def _reward(
    agent: Agent, deployment: Deployment, policy: Policy, recall: Recall, task: Memory
) -> float:
    """The metric, with partial credit for the right choice: a wrong answer can still get worse."""
    output = (await answer(agent.dry_run(recall, task.calls), deployment, policy)).output
    chose_right = output and agent.format.choice(output) == agent.format.choice(task.answer)
    credit = RIGHT_CHOICE if chose_right else 0
    return credit + (1 - credit) * await agent.grade(task.input, output, task.answer)
