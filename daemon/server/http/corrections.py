"""A chat message that corrects the last answer: the task that it is about, and its feedback."""

import re
from collections.abc import Sequence
from contextlib import suppress

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.messages import Exchange, is_stand_in, name_of
from habitd.daemon.agent.payloads import FeedbackIn, TaskIn
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.call_matching import latest_with_calls
from habitd.daemon.server.http.follow_ups import corrects, is_dictated, keeps_the_tool
from habitd.daemon.tasks.curation import withdraw_feedback
from habitd.daemon.tasks.live import decision_of, for_the_house
from habitd.store.errors import NotFound
from habitd.store.events import Answered, ChatContext
from habitd.store.experience import Task, input_key
from habitd.store.outputs import Calls, Output, Text
from habitd.store.records import Call

LOOK_BACK = 200  # tasks, for the one that a follow-up is about


def correcting(context: ChatContext, wrong: Output | None, message: str) -> ChatContext:
    changes: dict[str, object] = {"rejected": (Output.of(wrong),)}
    named = {name_of(tool): tool for tool in context.tools}
    match wrong:
        case Calls([Call(tool=tool, arguments=given)]) if given and tool in named:
            if message.split()[1:] and keeps_the_tool(tool, named, message):
                changes |= {"tools": (named[tool],), "must_call": True}
    return context.model_copy(update=changes)


def task_of_calls(core: Core, agent: Agent, exchange: Exchange, subject: str | None) -> Task | None:
    first = next(iter(exchange.calls), "")
    ours = re.fullmatch(r"call_([0-9a-f]{24})_\d+(?:_\d+)?", first)
    task = core.reader.task(agent.name, f"chatcmpl-{ours[1]}") if ours else None
    if is_stand_in(first):
        task = latest_with_calls(core.reader, agent, exchange, subject, LOOK_BACK)
    if task and subject in (None, task.subject) and core.intake.knows(agent.name, task.id):
        return task
    return None


async def corrected_task(
    core: Core, agent: Agent, earlier: Exchange, asked: TaskIn, context: ChatContext
) -> Task | None:
    """The task that is corrected. Never another subject's, where an erasure would miss the text."""
    labels = [*agent.format.descriptions(), *(await agent.memory.current()).choices(0)]
    tools = [*context.tools, *(tool.model_dump() for tool in agent.format.tools)]
    if not corrects(earlier, asked.input, labels, tools):
        return None
    return _task_of(core, agent, earlier, asked)


def _task_of(core: Core, agent: Agent, earlier: Exchange, asked: TaskIn) -> Task | None:
    if earlier.calls:
        return task_of_calls(core, agent, earlier, asked.subject)
    key = input_key(agent.as_stored(earlier.input))
    for task in core.reader.answered(agent.name, LOOK_BACK):
        if (
            (task.key, task.subject) == (key, asked.subject)
            and task.episode
            and Text(str(Output.of(task.episode.output))) == earlier.answer
        ):
            return task
    return None


async def teach(
    core: Core, agent: Agent, wrong: Task, earlier: Exchange, message: str, new: Answered
) -> None:
    old = wrong.episode and wrong.episode.output
    with suppress(NotFound):  # erased meanwhile
        if new.output and old and is_dictated(new.output, old, earlier, message):
            with suppress(Invalid):
                feedback = FeedbackIn(id=wrong.id, reward=0, expected=new.output.value)
                await core.intake.feedback(agent, feedback, unattended=True).durable
                return
        comment = message if len(message.split()) > 1 else None
        feedback = FeedbackIn(id=wrong.id, reward=0, comment=comment)
        await core.intake.feedback(agent, feedback, unattended=True).durable


async def teach_the_house(
    core: Core, agent: Agent, earlier: Sequence[Exchange], asked: TaskIn, new: Answered
) -> None:
    """If the message corrects an earlier one, its calls become that one's verified answer."""
    task = core.reader.task(agent.name, new.id)
    chat = task.framing if task else None
    _, deployment = await for_the_house(agent, asked.input, chat, core.reader)
    if not (decision := decision_of(deployment)) or not 0 < decision.corrects <= len(earlier):
        return
    meant = earlier[-decision.corrects]
    expected = new.output.value if isinstance(new.output, Calls) else None
    if not (expected or decision.problem == "sorry"):
        return
    with suppress(NotFound):  # erased meanwhile
        wrong = _task_of(core, agent, meant, asked)
        if wrong and wrong.expected and not expected:  # the correction itself was wrong
            await withdraw_feedback(agent, core.log, core.reader, wrong.id)
        elif wrong:
            feedback = FeedbackIn(id=wrong.id, reward=0, expected=expected)
            await core.intake.feedback(agent, feedback, unattended=True).durable
        elif expected and agent.spec.upstream:  # which answered, in a turn that is not logged
            example = {"input": meant.input, "expected": expected, "subject": asked.subject}
            await core.intake.examples(agent, [example])
