"""One chat completion request: a new task, a further round of one, or a correction."""

import hashlib
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.messages import Exchange, Lenient, Message, exchanges, system_text
from habitd.daemon.agent.payloads import FeedbackIn, TaskIn, parse, validate
from habitd.daemon.agent.routes import Outcome
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.text import TextFormat
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.follow_ups import corrects, is_dictated, keeps_the_tool
from habitd.daemon.tasks.live import outcome_of
from habitd.daemon.text import unknown
from habitd.store.errors import HabitError, NotFound
from habitd.store.events import Answered, ChatContext
from habitd.store.experience import Task, input_key
from habitd.store.outputs import Calls, Output, Text
from habitd.store.records import Call

MOST_EARLIER = 8  # turns
LOOK_BACK = 200  # tasks, for the one that a follow-up is about


class ResponseFormat(Lenient):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] = Field(default_factory=dict)


class AllowedTools(Lenient):
    mode: Literal["auto", "required"] = "auto"
    tools: list[dict[str, Any]]


class ChatIn(Lenient):
    model: str
    messages: list[Message] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = None
    response_format: ResponseFormat | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: str | list[str] | None = None
    n: Literal[1] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None

    def allowed_tools(self) -> AllowedTools:
        """The tools that `tool_choice` leaves on offer, and whether it demands a call."""
        choice, tools = self.tool_choice, self.tools or []
        if not isinstance(choice, dict):
            mode: Literal["auto", "required"] = "required" if choice == "required" else "auto"
            return AllowedTools(mode=mode, tools=[] if choice == "none" else tools)
        try:
            chosen = AllowedTools(mode="required", tools=[choice])
            if choice.get("type") == "allowed_tools":
                chosen = validate(AllowedTools, choice.get("allowed_tools", choice))
            names, offered = [*map(_name, chosen.tools)], [*map(_name, tools)]
            if missing := [name for name in names if name not in offered]:
                raise HabitError(unknown("tool", missing[0], offered))
        except HabitError as error:
            raise HabitError(f"`tool_choice`: {error}") from None
        return AllowedTools(mode=chosen.mode, tools=[one for one in tools if _name(one) in names])

    def before_stop(self, text: str) -> str:
        """The text up to the `stop` sequence that is complete first."""
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        found = [(at + len(stop), at) for stop in stops if stop and (at := text.find(stop)) >= 0]
        return text[: min(found)[1]] if found else text

    def schema_wanted(self) -> dict[str, Any] | None:
        if not (wanted := self.response_format) or wanted.type == "text":
            return None
        if not isinstance(schema := wanted.json_schema.get("schema", {"type": "object"}), dict):
            raise HabitError("the schema of `response_format` must be a JSON object")
        return schema


@dataclass(frozen=True)
class ChatResult:
    id: str  # the task's
    outcome: Outcome
    call: Call | None  # the output, if it is a call for the caller to run
    marks: Mapping[str, object]  # `unsure`, `route`, and `fallback` if it is one
    round: int

    @property
    def call_id(self) -> str:
        return f"call_{self.id.removeprefix('chatcmpl-')}_{self.round}"


def as_task(chat: ChatIn, key: str | None) -> tuple[TaskIn, ChatContext, list[Exchange]]:
    """With the same idempotency `key`, a request is the same task."""
    *earlier, last = said = exchanges(chat.messages) or [Exchange("")]
    if not last.input.strip() or (last.answer is not None and not last.steps):
        raise HabitError("`messages` must end with the user's text, or with a tool's result")
    allowed = chat.allowed_tools()
    context = ChatContext(
        system=system_text(chat.messages),
        earlier=[one.turn for one in earlier[-MOST_EARLIER:]],
        steps=last.steps,
        tools=allowed.tools,
        must_call=allowed.mode == "required",
        json_schema=chat.schema_wanted(),
        max_tokens=chat.max_completion_tokens or chat.max_tokens,
    )
    id = f"chatcmpl-{hashlib.sha256((key or uuid.uuid4().hex).encode()).hexdigest()[:24]}"
    subject = (chat.metadata or {}).get("subject")
    return parse(TaskIn, {"id": id, "input": last.input, "subject": subject}), context, said


async def complete(
    core: Core, agent: Agent, chat: ChatIn, key: str | None, *, may_teach: bool
) -> ChatResult:
    asked, context, (*earlier, last) = as_task(chat, key)
    id = asked.id or ""
    if last.steps and (task := _task_of_calls(core, agent, last, asked.subject)):
        core.intake.meter(agent)
        outcome = await core.workers[agent.name].continue_chat(task, context)
        return result_of(agent, task.id, outcome, context, None)

    may_correct = may_teach and agent.spec.follow_ups and earlier and not last.steps
    wrong = await _corrected(core, agent, earlier[-1], asked, context) if may_correct else None
    if wrong and wrong.episode:
        context = _correcting(context, wrong.episode.output, last.input)
    if agent.actions.acts and not key:
        raise HabitError(
            f"the tools of {agent.name} have side effects, and clients retry by themselves: "
            "send an Idempotency-Key header"
        )
    await core.intake.task(agent, asked, chat=context).durable
    episode = (await core.workers.finished(agent.name, id)).episode
    assert episode
    if wrong:
        await _correct(core, agent, wrong, earlier[-1], last.input, episode)
    return result_of(agent, id, outcome_of(episode), context, episode)


def result_of(
    agent: Agent, id: str, outcome: Outcome, context: ChatContext, episode: Answered | None
) -> ChatResult:
    makes_calls = agent.spec.output == "tool_call" or isinstance(agent.format, TextFormat)
    may_call, output = context.tools and (makes_calls or context.steps), outcome.output
    call = output.calls[0] if may_call and isinstance(output, Calls) else None
    marks = {
        "unsure": bool(episode and episode.unsure),
        "route": episode.route if episode else outcome.route,
    }
    if episode.fallback if episode else agent.spec.upstream and agent.spec.max_steps == 1:
        marks["fallback"] = True
    return ChatResult(id, outcome, call, marks, len(context.steps))


def _name(tool: dict[str, Any]) -> str:
    function = tool.get("function", tool.get("custom", tool))
    return str(function.get("name")) if isinstance(function, dict) else ""


def _correcting(context: ChatContext, wrong: Output | None, message: str) -> ChatContext:
    changes: dict[str, object] = {"rejected": (Output.of(wrong),)}
    named = {_name(tool): tool for tool in context.tools}
    match wrong:
        case Calls([Call(tool=tool, arguments=given)]) if given and tool in named:
            if message.split()[1:] and keeps_the_tool(tool, named, message):
                changes |= {"tools": (named[tool],), "must_call": True}
    return context.model_copy(update=changes)


def _task_of_calls(
    core: Core, agent: Agent, exchange: Exchange, subject: str | None
) -> Task | None:
    ours = re.fullmatch(r"call_([0-9a-f]{24})_\d+", next(iter(exchange.calls), ""))
    task = core.reader.task(agent.name, f"chatcmpl-{ours[1]}") if ours else None
    if task and subject in (None, task.subject) and core.intake.knows(agent.name, task.id):
        return task
    return None


async def _corrected(
    core: Core, agent: Agent, earlier: Exchange, asked: TaskIn, context: ChatContext
) -> Task | None:
    """The task that is corrected. Never another subject's, where an erasure would miss the text."""
    labels = [*agent.format.descriptions(), *(await agent.memory.current()).choices(0)]
    tools = [*context.tools, *(tool.model_dump() for tool in agent.format.tools)]
    if not corrects(earlier, asked.input, labels, tools):
        return None
    if earlier.calls:
        return _task_of_calls(core, agent, earlier, asked.subject)
    key = input_key(agent.as_stored(earlier.input))
    for task in core.reader.answered(agent.name, LOOK_BACK):
        if (
            (task.key, task.subject) == (key, asked.subject)
            and task.episode
            and Text(str(Output.of(task.episode.output))) == earlier.answer
        ):
            return task
    return None


async def _correct(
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
