"""Measuring a memory directly: the same verified task, with it and without it."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from dataclasses import replace
from statistics import fmean

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.episode import act
from habitd.daemon.agent.moves import Scene
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.selection import select
from habitd.daemon.agent.workbench import Workbench
from habitd.daemon.memory.attribution import harm, replay_gains
from habitd.daemon.memory.index import Index
from habitd.daemon.roster import Agent
from habitd.store.events import Replayed
from habitd.store.experience import Blind, Memory

# Replays of one memory under one adapter: unless it is behind by then, and at all.
USUAL, MOST = 8, 24
CLEAR_LEAD = 2  # tasks fixed beyond those broken
POOR = 1 / 3  # a mean reward that makes a trajectory or a tool suspect


async def replays(
    agent: Agent, actor: Actor, adapter: str | None, picked_lately: Iterable[str]
) -> AsyncGenerator[Replayed]:
    """The caller logs each before it takes the next."""
    index = await agent.bank.current()
    for memory in _suspects(agent, index, picked_lately):
        for task in [] if _decided(agent, memory, adapter) else _witnesses(agent, index, memory):
            recall = await agent.bank.recall(task.input, Blind(own=task.draw))
            if _decided(agent, memory, adapter):
                break
            done = {
                s.task
                for s in agent.bank.worth(memory).samples
                if s.paired and s.adapter == adapter
            }
            scenes = (
                _scene(agent, _insisting(recall, memory)),
                _scene(agent, recall.without([memory])),
            )
            if task.task not in done and memory in scenes[0].picked:
                right = await asyncio.gather(*(_solves(agent, actor, s, task) for s in scenes))
                yield Replayed(
                    agent=agent.name,
                    id=task.task,
                    memory=memory,
                    adapter=adapter,
                    draw=task.draw,
                    right_with=right[0],
                    right_without=right[1],
                )
        await asyncio.sleep(0)


def _suspects(agent: Agent, index: Index, picked_lately: Iterable[str]) -> list[str]:
    """The owner's notes, nearest to tasks first; what goes with poor rewards; then guesses."""
    bank = agent.bank
    notes = [n for n in bank.catalogue.notes.values() if n.noted.level != "tool"]
    notes = [note for note in reversed(notes) if bank.notebook.state(note) == "live"]
    owners = [note for note in notes if note.noted.author == "owner"]
    owners.sort(key=lambda note: -index.closeness(bank.notebook.vector(note)))
    worths = {id: bank.worth(id) for id in picked_lately}
    poor = [id for id, worth in worths.items() if worth.seasoned and fmean(worth.rewards) <= POOR]
    ids = dict.fromkeys([*(note.id for note in owners), *poor, *(note.id for note in notes)])
    return [id for id in ids if not bank.catalogue.standing(id).pinned]


def _witnesses(agent: Agent, index: Index, memory: str) -> list[Memory]:
    """What the owner said is judged only by tasks that were graded later: the rules may be new."""
    bank = agent.bank
    since = bank.catalogue.standing(memory).since
    if note := bank.catalogue.notes.get(memory):
        text, vector = note.noted.cue, bank.notebook.vector(note)
        since = since if note.noted.author == "owner" else 0
    elif trajectory := bank.lessons.memories([int(memory[1:])])[0]:
        text, vector = trajectory.input, index.vector(trajectory)
        since = max(since, trajectory.since)
    else:
        return []
    near = index.recall(text, vector, Blind(below=index.held_out_share)).neighbours
    return [task for task in near if task.since > since and agent.prompter.fits(task.input)]


def _decided(agent: Agent, memory: str, adapter: str | None) -> bool:
    samples = [one for one in agent.bank.worth(memory).samples if one.adapter == adapter]
    gains = replay_gains(samples)
    enough = len(gains) >= (MOST if sum(gains) < 0 else USUAL)
    return enough or sum(gains) >= CLEAR_LEAD or bool(harm(samples))


def _insisting(recall: Recall, memory: str) -> Recall:
    offers = (replace(one, pinned=True) if one.note.id == memory else one for one in recall.offers)
    return replace(recall, offers=tuple(offers))


def _scene(agent: Agent, recall: Recall) -> Scene:
    return Scene.of(agent.prompter, select(agent.prompter, recall, {}))


async def _solves(agent: Agent, actor: Actor, scene: Scene, task: Memory) -> bool:
    outcome = await act(actor, scene, Workbench(agent.kit))
    return await asyncio.to_thread(agent.form.same, outcome.output, task.answer)
