"""Retiring what does harm, and looking up each new note for an older one that says the same."""

from collections.abc import AsyncIterator, Iterable, Iterator

import numpy as np

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.questions import decide, question
from habitd.daemon.memory.attribution import harm
from habitd.daemon.memory.bank import Bank
from habitd.daemon.roster import Agent
from habitd.store.events import Event, LookedUp, Tended
from habitd.store.notes import Note
from habitd.store.reader import Reader
from habitd.store.wording import stance, words

ALIKE = 0.85
KEEP, MERGE, RETIRE = "keep", "merge", "retire"


def retirements(agent: Agent, reader: Reader, measured: Iterable[str]) -> Iterator[Tended]:
    catalogue = agent.bank.catalogue
    for memory in measured:
        evidence = harm(agent.bank.worth(memory).samples)
        if evidence and catalogue.standing(memory).state == "live":
            # A trajectory takes a new id each time that its input is graded, and keeps its pin.
            tasks = reader.tasks_at([int(memory[1:])])
            alike = [one for task in tasks for one in reader.graded_alike(agent.name, task.key)]
            ids = {memory, *(f"m{task.seq}" for task in alike)}
            if not any(catalogue.standing(id).pinned for id in ids):
                yield Tended(
                    agent=agent.name, memory=memory, action="retire", by="agent", reason=evidence
                )


async def look_ups(agent: Agent, actor: Actor) -> AsyncIterator[list[Event]]:
    """The model picks among actions that lose nothing of the owner's. The caller logs each."""
    bank = agent.bank
    for first, second, similarity in _pairs(bank):
        await bank.current()
        if bank.notebook.state(first) != "live" or bank.notebook.state(second) != "live":
            continue
        if (options := _options(bank, first, second)) == (KEEP,):
            continue
        asked = question(First=first.noted.text, Second=second.noted.text)
        decision, _ = await decide(actor, "maintain", asked, options)
        about = {"agent": agent.name, "memory": second.id}
        events: list[Event] = [
            LookedUp(**about, found=first.id, similarity=round(similarity, 3), decision=decision)
        ]
        if decision.choice != KEEP:
            into = first.id if decision.choice == MERGE else None
            action = {"action": decision.choice, "into": into, "by": "agent"}
            events.append(
                Tended.model_validate(about | action | {"reason": f"it is like {first.id}"})
            )
        yield events


def _pairs(bank: Bank) -> Iterator[tuple[Note, Note, float]]:
    """Each note with the older one most like it, once. The second is the one that might go."""
    adopted = bank.versions.ever.adopted  # replays spoke for those, and outrank an opinion
    notes = [note for note in bank.notebook.tips_and_skills() if note.id not in adopted]
    seen = {
        max(one.memory, one.found, key=lambda id: int(id[1:])) for one in bank.catalogue.look_ups
    }
    vectors_ND = np.array([bank.notebook.vector(note) for note in notes])
    for place, newer in enumerate(notes):
        if place and newer.id not in seen:
            similarity_N = np.vecdot(vectors_ND[:place], vectors_ND[place])
            older, similarity = notes[int(similarity_N.argmax())], float(similarity_N.max())
            kinds = {(note.noted.level, note.noted.author) for note in (older, newer)}
            if similarity >= ALIKE and len(kinds) == 1:
                fuller = _within(older, newer) and not _within(newer, older)
                yield (newer, older, similarity) if fuller else (older, newer, similarity)


def _options(bank: Bank, first: Note, second: Note) -> tuple[str, ...]:
    if bank.catalogue.standing(second.id).pinned:
        return (KEEP,)
    guess, value = second.noted.author == "agent", bank.worth(second.id).value
    same = first.noted.advice == second.noted.advice if guess else _within(second, first)
    spare = value < 0 if value is not None else guess
    return (KEEP, *([MERGE] if same else []), *([RETIRE] if spare and guess else []))


def _within(part: Note, whole: Note) -> bool:
    """Whether all of its words are in the other, in order. "Lock" is not within "unlock"."""
    rest = iter(words(whole.noted.text))
    agree = stance(part.noted.text)[1] == stance(whole.noted.text)[1]
    return agree and all(word in rest for word in words(part.noted.text))
