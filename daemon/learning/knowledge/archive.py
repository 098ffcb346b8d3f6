"""Archives the notes that a promoted adapter no longer needs."""

from collections.abc import Callable
from dataclasses import replace

from habitd.daemon.agent.agent import Agent
from habitd.daemon.config.job import OnProgress, stage
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.learning.services import Services
from habitd.daemon.memory.attribution import proven
from habitd.store.events import Revised
from habitd.store.experience import Memory
from habitd.store.knowledge import Knowledge
from habitd.store.notes import Note
from habitd.store.wording import has_phrase

TASKS_PER_NOTE = 4
MOST_REPLAYS = 96


def is_known_to_help(agent: Agent, note: Note, knowledge: Knowledge) -> bool:
    if note.id in knowledge.adopted:
        return True
    usual = note.noted.author == "agent" and not note.is_guess
    return not note.noted.view and (usual or proven(agent.memory.value_of(note.id).samples))


def in_prompts(agent: Agent, knowledge: Knowledge) -> list[Note]:
    """The notes that cost tokens, and whose help a replay could show. The most used come first.

    The owner may ask for what no checker sees, so an owner's note counts only once it has helped.
    """
    memory, found = agent.memory, []
    for note in memory.catalogue.notes.values():
        template = note.noted.routine and not note.noted.routine.calls
        if template or note.noted.rules or memory.catalogue.standing(note.id).pinned:
            continue
        if is_known_to_help(agent, note, knowledge) and memory.notes.state(note) == "live":
            found.append(note)
    return sorted(found, key=lambda note: -len(memory.value_of(note.id).rewards))


async def archive_absorbed(services: Services, agent: Agent, report: OnProgress) -> tuple[str, ...]:
    """Measures the notes for the adapter in service, unless done. Returns the archived ones."""
    await agent.memory.current()
    adapter = agent.adapters.serving().adapter
    if not adapter or adapter not in agent.memory.versions.unmeasured:
        return ()
    async with services.suite(agent) as suite:
        revised = await _measure(suite.evaluator, adapter, stage(report, "measuring knowledge"))
    await services.log.append(revised)
    return revised.archived or ()


async def _measure(evaluator: Evaluator, adapter: str, report: Callable[[float], None]) -> Revised:
    """Replays tasks with and without each note, also those that the parent had archived.

    A note with no task to test it on stays as it is.
    """
    agent, catalogue = evaluator.agent, evaluator.agent.memory.catalogue
    served, standings = await agent.deployment(adapter), dict(catalogue.standings)
    notes = in_prompts(agent, served.knowledge)
    archived, replays = set(served.knowledge.archived), 0
    away = served.knowledge.archived.union(note.id for note in notes)
    without = replace(served, knowledge=replace(served.knowledge, archived=away))
    for place, note in enumerate(notes):
        report(place / len(notes))
        if replays < MOST_REPLAYS and (tasks := await _test_tasks(evaluator, note)):
            replays += len(tasks)
            with_it = await evaluator.run(replace(without, drafts=(note,)), tasks)
            pairs = zip(with_it, await evaluator.run(without, tasks), strict=True)
            helps = sum(now.score - bare.score for now, bare in pairs) > 0
            (archived.discard if helps else archived.add)(note.id)
    await agent.memory.current()
    unedited = sorted(id for id in archived if catalogue.standing(id) == standings[id])
    return Revised(agent=agent.name, cause="measure", adapter=adapter, archived=tuple(unedited))


async def _test_tasks(evaluator: Evaluator, note: Note) -> list[Memory]:
    """The tasks to test a note on. Held-out ones come first: the adapter memorised the others."""
    memory, noted = evaluator.agent.memory, note.noted
    near = (await memory.current()).recall(noted.cue, memory.notes.vector(note)).neighbours
    relevant = [one for one in near if has_phrase(one.input, noted.phrase or "")]
    relevant = relevant if noted.phrase else relevant[: 2 * TASKS_PER_NOTE]
    # A note from a held-out task would give that one its answer.
    fair = (one for one in relevant if one.draw != note.draw or one.draw >= evaluator.share)
    # An episode in a sandbox is offered no learnt tool.
    checked = (
        one for one in fair if evaluator.can_check(one) and not (noted.routine and one.invention)
    )
    return sorted(checked, key=lambda task: task.draw >= evaluator.share)[:TASKS_PER_NOTE]
