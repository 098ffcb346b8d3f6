"""After a promotion: which notes the new weights still need."""

from collections.abc import Callable
from dataclasses import replace

from habitd.daemon.agent.agent import Agent
from habitd.daemon.evaluation.evaluator import Deployment, Evaluator
from habitd.daemon.memory.attribution import proven
from habitd.store.events import Revised
from habitd.store.experience import Memory
from habitd.store.knowledge import Knowledge
from habitd.store.notes import Note
from habitd.store.wording import has_phrase

WITNESSES = 4  # for one note
MOST_REPLAYS = 96


def has_earned_a_place(agent: Agent, note: Note, knowledge: Knowledge) -> bool:
    usual = note.noted.author == "agent" and note.noted.level != "tip"
    if note.id in knowledge.adopted:
        return True
    return not note.noted.view and (usual or proven(agent.memory.value_of(note.id).samples))


def in_prompts(agent: Agent, knowledge: Knowledge) -> list[Note]:
    """The notes that cost tokens, and whose help a replay could show. The most used come first.

    The owner may ask for what no checker sees, so only such of theirs count as were seen to help.
    """
    bank, found = agent.memory, []
    for note in bank.catalogue.notes.values():
        template = note.noted.routine and not note.noted.routine.calls
        if template or bank.catalogue.standing(note.id).pinned:
            continue
        if has_earned_a_place(agent, note, knowledge) and bank.notes.state(note) == "live":
            found.append(note)
    return sorted(found, key=lambda note: -len(bank.value_of(note.id).rewards))


async def measure(trials: Evaluator, adapter: str, report: Callable[[float], None]) -> Revised:
    """Those that the parent had archived get another chance. One with no witness stays as it is."""
    agent, catalogue = trials.agent, trials.agent.memory.catalogue
    served, standings = Deployment.of(agent, adapter), dict(catalogue.standings)
    notes = in_prompts(agent, served.knowledge)
    archived, replays = set(served.knowledge.archived), 0
    away = served.knowledge.archived.union(note.id for note in notes)
    without = replace(served, knowledge=replace(served.knowledge, archived=away))
    for place, note in enumerate(notes):
        report(place / len(notes))
        if replays < MOST_REPLAYS and (tasks := await _witnesses(trials, note)):
            replays += len(tasks)
            with_it = await trials.in_full(replace(without, drafts=(note,)), tasks)
            pairs = zip(with_it, await trials.in_full(without, tasks), strict=True)
            helps = sum(now.right - bare.right for now, bare in pairs) > 0
            (archived.discard if helps else archived.add)(note.id)
    await agent.memory.current()
    archived = {
        id for id in archived if catalogue.standing(id) == standings[id]
    }  # or it was tended
    return Revised(
        agent=agent.name, cause="measure", adapter=adapter, archived=(*sorted(archived),)
    )


async def _witnesses(trials: Evaluator, note: Note) -> list[Memory]:
    """Held-out ones first: the adapter knows the others by heart, whatever it makes of new ones."""
    bank, noted = trials.agent.memory, note.noted
    near = (await bank.current()).recall(noted.cue, bank.notes.vector(note)).neighbours
    bearing = [one for one in near if has_phrase(one.input, noted.phrase or "")]
    bearing = bearing if noted.phrase else bearing[: 2 * WITNESSES]
    # A note from a held-out task would give that one its answer.
    fair = (one for one in bearing if one.draw != note.draw or one.draw >= trials.share)
    # An episode in a sandbox is offered no learnt tool.
    checked = (
        one for one in fair if trials.can_check(one) and not (noted.routine and one.invention)
    )
    return sorted(checked, key=lambda task: task.draw >= trials.share)[:WITNESSES]
