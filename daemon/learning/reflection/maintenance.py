"""Memory maintenance: retiring harmful or refuted memories, and merging repeated notes."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial

import numpy as np

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.judge import decide, question
from habitd.daemon.memory.attribution import harm
from habitd.daemon.memory.memory import AgentMemory
from habitd.daemon.memory.recall import RELEVANT
from habitd.daemon.outputs.label import LabelFormat
from habitd.daemon.rules import effects
from habitd.daemon.text import unslug
from habitd.store.events import Event, LookedUp, MemoryEdited
from habitd.store.experience import HoldoutFilter, lesson, memory_id, memory_seq
from habitd.store.notes import Note
from habitd.store.reader import Reader
from habitd.store.wording import stance, words

KEEP, MERGE, RETIRE = "keep", "merge", "retire"
ALIKE = 0.85  # the similarity from which two notes are looked at together
NEAREST = 16  # tasks that a tip is checked against
TO_REFUTE = 4  # later tasks that are nearer than any with its answer; and votes for each such
AGREEING = 2  # the fewest later tasks that must agree on another answer
LATEST = 300  # graded tasks that found rules are checked against
DECIDED, TO_BREAK = 10, 4  # of a found rule's last so many tasks, so many retire it

_QUOTED = r'["\u201c\u201e\u00ab]([^"\u201c\u201d\u00bb]+)["\u201c\u201d\u00bb]'


def retirements(agent: Agent, reader: Reader, measured: Iterable[str]) -> Iterator[MemoryEdited]:
    """Retires the measured memories that do harm, unless they are pinned."""
    catalogue = agent.memory.catalogue
    for memory in measured:
        evidence = harm(agent.memory.value_of(memory).samples)
        if evidence and catalogue.standing(memory).state == "live":
            # A trajectory takes a new id each time that its input is graded, and keeps its pin.
            tasks = reader.tasks_at([memory_seq(memory)])
            alike = [one for task in tasks for one in reader.graded_alike(agent.name, task.key)]
            ids = {memory, *(memory_id(task.seq) for task in alike)}
            if not any(catalogue.standing(id).pinned for id in ids):
                yield MemoryEdited(
                    agent=agent.name, memory=memory, action="retire", by="agent", reason=evidence
                )


async def look_ups(agent: Agent, actor: Actor) -> AsyncIterator[list[Event]]:
    """Asks the model what to do with each pair of similar notes. The caller logs each answer.

    No action on offer loses anything that the owner said.
    """
    memory = agent.memory
    for first, second, similarity in _pairs(memory):
        await memory.current()
        if memory.notes.state(first) != "live" or memory.notes.state(second) != "live":
            continue
        if (options := _options(memory, first, second)) == (KEEP,):
            continue
        asked = question(First=first.noted.text, Second=second.noted.text)
        decision, _ = await decide(actor, "maintain", asked, options)
        about = {"agent": agent.name, "memory": second.id}
        events: list[Event] = [
            LookedUp(**about, found=first.id, similarity=round(similarity, 3), decision=decision)
        ]
        if decision.choice != KEEP:
            into = first.id if decision.choice == MERGE else None
            edit = {"action": decision.choice, "into": into, "reason": f"it is like {first.id}"}
            events.append(MemoryEdited.model_validate(about | edit | {"by": "agent"}))
        yield events


def _pairs(memory: AgentMemory) -> Iterator[tuple[Note, Note, float]]:
    """Each note with the older one most like it, once. The second is the one that might go."""
    adopted = memory.versions.ever.adopted  # replays spoke for those, and outrank an opinion
    notes = [note for note in memory.notes.tips_and_skills() if note.id not in adopted]
    seen = {max(one.memory, one.found, key=memory_seq) for one in memory.catalogue.look_ups}
    vectors_ND = np.array([memory.notes.vector(note) for note in notes])
    for place, newer in enumerate(notes):
        if place and newer.id not in seen:
            similarity_N = np.vecdot(vectors_ND[:place], vectors_ND[place])
            older, similarity = notes[int(similarity_N.argmax())], float(similarity_N.max())
            kinds = {(note.noted.level, note.noted.author) for note in (older, newer)}
            if similarity >= ALIKE and len(kinds) == 1:
                fuller = _within(older, newer) and not _within(newer, older)
                yield (newer, older, similarity) if fuller else (older, newer, similarity)


def _options(memory: AgentMemory, first: Note, second: Note) -> tuple[str, ...]:
    if memory.catalogue.standing(second.id).pinned:
        return (KEEP,)
    guess, value = second.noted.author == "agent", memory.value_of(second.id).value
    same = first.noted.advice == second.noted.advice if guess else _within(second, first)
    spare = value < 0 if value is not None else guess
    return (KEEP, *([MERGE] if same else []), *([RETIRE] if spare and guess else []))


def _within(part: Note, whole: Note) -> bool:
    """Whether the whole has all the part's words, in order. "Lock" is not within "unlock"."""
    rest = iter(words(whole.noted.text))
    agree = stance(part.noted.text)[1] == stance(whole.noted.text)[1]
    return agree and all(word in rest for word in words(part.noted.text))


async def broken_rules(agent: Agent, reader: Reader) -> AsyncIterator[MemoryEdited]:
    """Retires the rules that the agent found, if later answers that they decide contradict them."""
    memory, format = agent.memory, agent.format
    await memory.current()
    notes = memory.notes.with_rules(memory.knowledge())
    found = [n for n in notes if n.is_found_rule and not memory.catalogue.standing(n.id).pinned]
    verdicts = defaultdict[str, list[bool]](list)  # the latest first
    for task in reader.graded_before(agent.name, None, LATEST) if found else ():
        held = await asyncio.to_thread(memory.rules.holding_of, notes, task.input)
        said = lesson([task])
        for one in {one.rule.then.slot: one for one in held}.values():  # the last on each matter
            applied = partial(effects.applied, [one.rule.then], task.input, format=format)
            if (task.graded_seq or 0) < memory.catalogue.standing(one.note.id).since:
                continue
            if said.verified:
                verdicts[one.note.id].append(applied(said.verified.answer) == said.verified.answer)
            elif isinstance(format, LabelFormat) and any(applied(a) == a for a in said.rejected):
                verdicts[one.note.id].append(False)
    for note in found:
        if (broken := verdicts[note.id][:DECIDED].count(False)) >= TO_BREAK:
            reason = f"{broken} of its last {len(verdicts[note.id][:DECIDED])} tasks contradict it"
            yield MemoryEdited(
                agent=agent.name, memory=note.id, action="retire", by="agent", reason=reason
            )


async def refutations(agent: Agent) -> AsyncIterator[MemoryEdited]:
    """Retires the owner's tips that later feedback contradicts."""
    memory = agent.memory
    await memory.current()
    for note in [note for note in memory.catalogue.notes.values() if note.noted.author == "owner"]:
        standing = memory.catalogue.standing(note.id)
        if standing.state == "live" and not (standing.pinned or note.noted.rules):
            reason = await _refutation(agent, note)
            # A note that others were merged into speaks of their tasks too.
            if reason and not memory.catalogue.absorbed_by(note.id):
                yield MemoryEdited(
                    agent=agent.name, memory=note.id, action="retire", by="agent", reason=reason
                )


async def _refutation(agent: Agent, note: Note) -> str | None:
    """Why later tasks refute the tip, if they do.

    A tip speaks of tasks like the one that was commented on, or like its words in quotes.
    """
    text, format, memory = note.noted.text, agent.format, agent.memory
    subject = note.noted.input or " ".join(re.findall(_QUOTED, text))
    claim = text if note.noted.input else re.sub(_QUOTED, "", text)
    if not subject or not stance(claim)[1] or not (format.learns_choices or format.descriptions()):
        return None
    index = await memory.current()
    recall = index.recall(subject, await memory.embed(subject))
    named = recall.named_in(claim)
    if len(named) != 1:
        return None

    pairs = zip(recall.neighbours[:NEAREST], recall.similarity_N, strict=False)
    near = [one for one, similarity in pairs if similarity >= RELEVANT and not one.invention]
    since, held_out = memory.catalogue.standing(note.id).since, HoldoutFilter(index.held_out_share)
    later = [one for one in near if one.since > since and not held_out.hides(one.draw)]
    confirming = [one for one in near if format.choice(one.answer) == named[0]]
    nearer = near[: near.index(confirming[0])] if confirming else near
    others = Counter(format.choice(one.answer) for one in later if one not in confirming)
    if sum(one in later for one in nearer) < TO_REFUTE:
        return None
    [(rival, votes)] = others.most_common(1)
    if votes < max(AGREEING, TO_REFUTE * len(confirming)):
        return None
    # With no example of it anywhere, the tip may be all that there is to go by.
    own = index.recall(unslug(named[0]), await memory.embed(unslug(named[0]))).neighbours
    if all(format.choice(one.answer) != named[0] for one in own):
        return None
    return f"{votes} later tasks like it were {rival}, and {len(confirming)} were {named[0]}"
