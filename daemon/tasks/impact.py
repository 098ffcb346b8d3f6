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
from habitd.store.outputs import Output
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


async def of_rules(agent: Agent, reader: Reader, note: Note, impact: Impact) -> None:
    """Applies the rules to the latest answers. A call to another tool is shown by its name."""
    history, format = [*_history(agent, reader, note)], agent.format
    impact.answers, examples = len(history), [past for past, verified in history if verified]

    def changed(past: Memory) -> JsonValue:
        asked = [one.rule.then for one in agent.memory.rules.holding_of([note], past.input)]
        if not (after := effects.applied(asked, past.input, past.answer, format, examples)):
            return {"name": effects.choice(asked, format, past.answer)}
        same_rows = agent.spec.output == "sql" and asked and agent.metric(after, past.answer) == 1
        return None if after == past.answer or same_rows else after.value

    for past, verified in history:
        if (after := await asyncio.to_thread(changed, past)) is not None:
            impact.add(past, past.answer, after, verified=verified)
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
