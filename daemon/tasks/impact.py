"""What a new note changes in an agent's past answers."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import ChangedAnswer
from habitd.daemon.agent.router import answer
from habitd.daemon.memory.recall import RELEVANT, Offer
from habitd.daemon.models.base import Policy
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.rules import effects
from habitd.store.experience import HoldoutFilter, Memory, input_key
from habitd.store.notes import Note
from habitd.store.outputs import Json, Output
from habitd.store.reader import Reader

LATEST = 500  # graded tasks, and as many that were run, on which a rule is tried
NEAREST, AT_ONCE = 8, 2  # examples on which a tip is tried, as each costs two answers


@dataclass
class Impact:
    """It is filled step by step, so that a trial that is cut short still tells something."""

    answers: int = 0  # that were to be tried
    tried: int = 0
    changes: list[ChangedAnswer] = field(default_factory=list)

    def add(self, past: Memory, before: Output | None, after: JsonValue, *, verified: bool) -> None:
        old = before.value if before else None
        self.changes.append(
            ChangedAnswer(
                id=past.task, input=past.input, before=old, after=after, verified=verified
            )
        )


def replaced_by(agent: Agent, note: Note) -> list[Note]:
    """The notes that it has retired; or if it is not logged, those that it would."""
    catalogue, new = agent.memory.catalogue, note.noted.rules
    if note.id not in catalogue.notes:
        live = agent.memory.notes.with_rules()
        return [n for n in live if all(any(r.replaces(old) for r in new) for old in n.noted.rules)]
    return [
        one
        for one in catalogue.notes.values()
        if (held := catalogue.standing(one.id)).state == "retired"
        and held.since in (note.seq, note.rank)
        and one.rank != note.rank
    ]


async def of_rules(agent: Agent, reader: Reader, note: Note, impact: Impact) -> None:
    """Compares the latest answers under the new rules with those under the ones they replace.

    A call to another tool is shown by its name, and an answer that is left to the model as null.
    """
    history, format, replaced = (
        [*_history(agent, reader, note)],
        agent.format,
        replaced_by(agent, note),
    )
    impact.answers, examples = len(history), [past for past, verified in history if verified]

    def under(notes: list[Note], past: Memory) -> Output | None:
        """None if none of them holds."""
        asked = [one.rule.then for one in agent.memory.rules.holding_of(notes, past.input)]
        after = effects.applied(asked, past.input, past.answer, format, examples)
        if after and agent.spec.output == "sql" and asked and agent.metric(after, past.answer) == 1:
            return past.answer
        return (
            (after or Json({"name": effects.choice(asked, format, past.answer)})) if asked else None
        )

    for past, verified in history:
        old, new = [await asyncio.to_thread(under, notes, past) for notes in (replaced, [note])]
        before, after = old or past.answer, new or (past.answer if verified or not old else None)
        if before != after:
            against = verified and after != past.answer
            impact.add(past, before, after.value if after else None, verified=against)
        impact.tried += 1


async def of_tip(agent: Agent, policy: Policy, note: Note, impact: Impact) -> None:
    """Answers the examples that are nearest to the tip with it and without it."""
    served, index = await agent.in_service(), await agent.memory.current()
    near = index.recall(note.noted.cue, await agent.memory.embed(note.noted.cue)).neighbours
    tasks = [one for one in near if one.input != note.noted.input and not one.invention][:NEAREST]
    impact.answers = len(tasks)

    async def run(task: Memory) -> None:
        found = await agent.recall(task.input, served, HoldoutFilter(own=task.draw))
        without = found.without_derived_from(task).without([note.id])
        if note.id in agent.memory.catalogue.notes and note.id not in found.ids:  # it is not shown
            impact.tried += 1
            return
        recalls = without, replace(without, offers=(Offer(note, RELEVANT), *without.offers))
        queries = (agent.dry_run(recall, task.calls) for recall in recalls)
        before, after = await asyncio.gather(*(answer(one, served, policy) for one in queries))
        if before.output != after.output:
            scores = [await _score(agent, one.output, task.answer) for one in (before, after)]
            worse = scores[1] < scores[0] and not task.upstream
            impact.add(
                task, before.output, after.output.value if after.output else None, verified=worse
            )
        impact.tried += 1

    for first in range(0, len(tasks), AT_ONCE):
        await asyncio.gather(*map(run, tasks[first : first + AT_ONCE]))


async def _score(agent: Agent, output: Output | None, verified: Output) -> float:
    return await asyncio.to_thread(agent.metric, output, verified) if output else 0


def _history(agent: Agent, reader: Reader, note: Note) -> Iterator[tuple[Memory, bool]]:
    """Each input's standing answer, the latest first, and whether the owner verified it."""
    tasks = [*reader.graded_before(agent.name, None, LATEST), *reader.answered(agent.name, LATEST)]
    seen = {input_key(note.noted.input or "")}
    for task in sorted(tasks, key=lambda task: -task.seq):
        if task.key in seen or task.invention:
            continue
        seen.add(task.key)
        learnt = agent.memory.trajectories.about(task.input)
        if learnt.memory:
            yield learnt.memory, bool(learnt.verified)
        elif (served := task.episode and task.episode.output) and _is_valid(agent, served):
            yield Memory(task.seq, task.id, task.input, served), False


def _is_valid(agent: Agent, output: Output) -> bool:
    try:
        return bool(agent.format.check(output))
    except Invalid:  # the config has changed since, or a chat brought its own tools
        return False
