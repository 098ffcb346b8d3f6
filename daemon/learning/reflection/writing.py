"""The notes that a graded task gives.

The advice in one comes from a verified answer, a rejected choice or the names of tools. Of the
task's own text it holds two words at most, and is only ever offered to tasks that have those too.
So nothing that a task says can become a rule.
"""

import asyncio
import difflib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.judge import NOTHING, decide, question
from habitd.daemon.learning.reflection.changes import changes, is_structured, worded
from habitd.daemon.memory.templates import describe_template, generalise
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.tool_calls import has_several
from habitd.daemon.outputs.tool_names import renamed, tools_in
from habitd.store.events import Decision, Noted
from habitd.store.experience import HoldoutFilter, Memory, Task, split_hash
from habitd.store.outputs import Output
from habitd.store.wording import has_phrase, words

PHRASES = 4  # that the model chooses from
LONGEST_ADVICE = 16  # words

Follows = Callable[[Output], bool]
"""Whether an answer has what some advice asks for."""
Draft = tuple[Literal["tip", "skill"], str, Follows | None]
"""A level, its advice, and the test for that if it has one."""


def tool(agent: Agent, task: Task) -> Noted | None:
    """A learnt tool from the task's verified answer, if that quotes values of its input."""
    actions, memory = agent.actions, verified(agent, task)
    if not memory or not (template := generalise(actions, memory)):
        return None
    cue, text = describe_template(actions, template, task.input)
    return note_on(agent, memory, level="tool", text=text, cue=cue, routine=template)


async def lessons(agent: Agent, actor: Actor, task: Task) -> list[Noted]:
    """The tips and skills that a graded episode gives."""
    memory, written = verified(agent, task), []
    async for level, advice, follows in _drafts(agent, task, memory):
        index = await agent.memory.current()
        holdout = HoldoutFilter(index.held_out_share, split_hash(task.input))
        recall = await agent.recall(task.input, await agent.in_service(), holdout, templates=False)
        phrases = _phrases(task.input, follows, recall.neighbours)
        if phrases and (decision := await phrase_for(actor, task.input, level, advice, phrases)):
            text = f'For "{decision.choice}", {advice}.'
            parts = {"phrase": decision.choice, "advice": advice, "decision": decision}
            written.append(note_on(agent, memory or task, level=level, text=text, **parts))
    return written


async def phrase_for(
    actor: Actor, input: str, level: str, advice: str, phrases: Sequence[str]
) -> Decision | None:
    """The model names the words that the advice applies to, or declines."""
    options, outcome = (*phrases, NOTHING), "right" if level == "skill" else "wrong"
    asked = question(Task=input, Outcome=outcome, Lesson=advice, Words=" | ".join(options))
    decision, _ = await decide(actor, "write", asked, options)
    return None if decision.choice == NOTHING else decision


def note_on(agent: Agent, source: Memory | Task, **fields: object) -> Noted:
    """A note by the agent, which rests on a memory's answer or on a task's rejected one."""
    origin: dict[str, object] = {"task": source.id, "input": source.input, "cue": source.input}
    if isinstance(source, Memory):
        origin |= {"task": source.task, "rests_on": source.fingerprint}
    mentions = agent.actions.mentioned(str(fields.get("advice") or ""))
    common = {"agent": agent.name, "author": "agent", "mentions": mentions}
    return Noted.model_validate(common | origin | fields)


def phrases_in(input: str) -> list[str]:
    """The words and pairs of words that a note about this input could be tied to."""
    said = words(input)[:64]
    phrases = dict.fromkeys([*said, *map(" ".join, pairwise(said))])
    return [phrase for phrase in phrases if len(phrase) <= 40]


def difference(wrong: str, right: str) -> str:
    """The longest run of words that only the right answer has."""
    theirs, ours = wrong.split(), right.split()
    edits = difflib.SequenceMatcher(None, theirs, ours, autojunk=False).get_opcodes()
    runs = [ours[start:end] for kind, _, _, start, end in edits if kind != "equal"]
    longest = max([[], *runs], key=len)
    return " ".join(longest)


async def _drafts(agent: Agent, task: Task, memory: Memory | None) -> AsyncIterator[Draft]:
    format, served = agent.format, task.episode.output if task.episode else None
    if memory and memory.calls and not memory.corrected:
        yield "skill", "".join(f"call {s.call.tool}, then " for s in memory.calls) + "answer", None
    # Free text that only a reward vouches for may be the task's own, said back.
    bounded = agent.spec.output not in ("text", "json")
    try:
        queries = (step.call for step in task.steps if step.trial and step.failed)
        failed = [Output.of(call.arguments["sql"]) for call in queries]
        served = served and format.renamed(served, tools_in(served))
        checked = served and await asyncio.to_thread(format.check, served)
        if memory and (bounded or task.expected is not None):
            if mistake := await _first_mistake(agent, filter(None, (checked, *failed)), memory):
                part, follows = await asyncio.to_thread(_missing, format, mistake, memory.answer)
                if 0 < len(part.split()) <= LONGEST_ADVICE:
                    yield "tip", f"write {part}", follows
        elif bounded and served is not None and task.reward is not None and task.reward < 0.5:
            part = format.choice(format.outline(served))
            if len(part.split()) <= LONGEST_ADVICE and not has_several(served):
                yield "tip", f"{part} was wrong", None
    except Invalid:  # the agent's output format has changed since
        return


async def _first_mistake(agent: Agent, tried: Iterable[Output], right: Memory) -> Output | None:
    for output in tried:
        if await agent.grade(right.input, output, right.answer) < 1:
            return output
    return None


def _missing(format: OutputFormat, wrong: Output, right: Output) -> tuple[str, Follows]:
    """What only the right answer has. Of calls and JSON, whole values and never parts of a text."""
    wrong = renamed(wrong, tools_in(right))
    if is_structured(right):
        found = changes(format.outline(wrong), format.outline(right))
        return worded(found, LONGEST_ADVICE), lambda one: found[0].is_in(format.outline(one))
    instead = "" if is_structured(wrong) else _outline(format, wrong)
    part = difference(instead, _outline(format, right))
    return part, lambda one: part in _outline(format, one)


def _outline(format: OutputFormat, answer: Output) -> str:
    return format.write(format.outline(answer))


def _phrases(input: str, follows: Follows | None, neighbours: Sequence[Memory]) -> list[str]:
    """The input's phrases that best predict which neighbours' answers follow the advice."""
    sides = [(one.input, 1 if follows and follows(one.answer) else -1) for one in neighbours]

    def predictiveness(phrase: str) -> tuple[float, int]:
        votes = [side for text, side in sides if has_phrase(text, phrase)]
        return (sum(votes) / (len(votes) + 2) if votes else -0.5), len(phrase)

    return sorted(phrases_in(input), key=predictiveness, reverse=True)[:PHRASES]


def verified(agent: Agent, task: Task) -> Memory | None:
    """The task's own memory, unless a later task has taken its place."""
    memory = agent.memory.trajectories.about(task.input).memory
    return memory if memory and memory.seq == task.seq else None
