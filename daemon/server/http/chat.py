"""One chat completion request: a new task, a further round of one, or a correction."""

import hashlib
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from pydantic import Field

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.conversation import is_for_the_house
from habitd.daemon.agent.messages import Exchange, Lenient, Message, exchanges, name_of, system_text
from habitd.daemon.agent.payloads import TaskIn, parse, validate
from habitd.daemon.agent.routes import Outcome
from habitd.daemon.outputs.text import TextFormat
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.corrections import (
    corrected_task,
    correcting,
    task_of_calls,
    teach,
    teach_the_house,
)
from habitd.daemon.tasks.live import outcome_of
from habitd.daemon.text import unknown
from habitd.store.errors import HabitError
from habitd.store.events import Answered, ChatContext
from habitd.store.experience import Task
from habitd.store.outputs import Calls
from habitd.store.records import Call

MOST_EARLIER = 8  # turns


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
    parallel_tool_calls: bool | None = None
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
            names, offered = [*map(name_of, chosen.tools)], [*map(name_of, tools)]
            if missing := [name for name in names if name not in offered]:
                raise HabitError(unknown("tool", missing[0], offered))
        except HabitError as error:
            raise HabitError(f"`tool_choice`: {error}") from None
        return AllowedTools(mode=chosen.mode, tools=[one for one in tools if name_of(one) in names])

    @property
    def stops(self) -> list[str]:
        return [*filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or [])]

    def before_stop(self, text: str) -> str:
        """The text up to the `stop` sequence that is complete first."""
        found = [(at + len(stop), at) for stop in self.stops if (at := text.find(stop)) >= 0]
        return text[: min(found)[1]] if found else text

    def before_any_stop(self, start: str) -> str:
        """What `before_stop` will keep of a text with this start, however it goes on."""
        if (kept := self.before_stop(start)) != start:
            return kept
        begun = (
            length
            for stop in self.stops
            for length in range(1, min(len(stop), len(start) + 1))
            if start.endswith(stop[:length])
        )
        return start[: len(start) - max(begun, default=0)]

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
    calls: tuple[Call, ...]  # the output, if it is for the caller to run
    marks: Mapping[str, object]  # `unsure`, `route`, and `fallback` if it is one
    round: int

    @property
    def calls_by_id(self) -> dict[str, Call]:
        first = f"call_{self.id.removeprefix('chatcmpl-')}_{self.round}"
        return {f"{first}_{n}" if n else first: call for n, call in enumerate(self.calls)}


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
    core: Core,
    agent: Agent,
    chat: ChatIn,
    key: str | None,
    *,
    may_teach: bool,
    listener: Callable[[str, str], None] | None = None,
) -> ChatResult:
    """`listener` gets the task's id and the answer's text so far, if that is sure to stay."""
    asked, context, (*earlier, last) = as_task(chat, key)
    id, worker = asked.id or "", core.workers[agent.name]
    if last.steps and (task := task_of_calls(core, agent, last, asked.subject)):
        core.intake.meter(agent)
        due = _held_back(task, context) if chat.parallel_tool_calls is False else None
        heard = listener and partial(listener, task.id)
        outcome = await worker.continue_chat(task, context, heard, due)
        return result_of(agent, task.id, outcome, context, None)

    may_correct = may_teach and agent.spec.follow_ups and earlier and not last.steps
    by_house, wrong = is_for_the_house(agent.spec, context), None
    if may_correct and not by_house:
        wrong = await corrected_task(core, agent, earlier[-1], asked, context)
    if wrong and wrong.episode:
        context = correcting(context, wrong.episode.output, last.input)
    if agent.actions.acts and not key:
        raise HabitError(
            f"the tools of {agent.name} have side effects, and clients retry by themselves: "
            "send an Idempotency-Key header"
        )
    with worker.listening(id, listener and partial(listener, id)):
        await core.intake.task(agent, asked, chat=context).durable
        episode = (await worker.finished(id)).episode
    assert episode
    if wrong:
        await teach(core, agent, wrong, earlier[-1], last.input, episode)
    if may_correct and by_house:
        await teach_the_house(core, agent, earlier, asked, episode)
    return result_of(agent, id, outcome_of(episode), context, episode)


def as_allowed(chat: ChatIn, done: ChatResult) -> ChatResult:
    """With its first call alone, if the caller takes one at a time."""
    return replace(done, calls=done.calls[:1]) if chat.parallel_tool_calls is False else done


def _held_back(task: Task, context: ChatContext) -> Outcome | None:
    """The answer's next call, for a caller that takes one at a time and has made those before."""
    made, episode = tuple(step.call for step in context.steps), task.episode
    if not (episode and isinstance(episode.output, Calls)):
        return None
    done, due = episode.output.calls[: len(made)], episode.output.calls[len(made) :]
    if not due or done != made or due[0].tool not in map(name_of, context.tools):
        return None
    return Outcome(output=Calls(due[:1]), route=episode.route, confidence=episode.confidence)


def result_of(
    agent: Agent, id: str, outcome: Outcome, context: ChatContext, episode: Answered | None
) -> ChatResult:
    makes_calls = agent.spec.output == "tool_call" or isinstance(agent.format, TextFormat)
    may_call, output = context.tools and (makes_calls or context.steps), outcome.output
    calls = output.calls if may_call and isinstance(output, Calls) else ()
    marks = {
        "unsure": bool(episode and episode.unsure),
        "route": episode.route if episode else outcome.route,
    }
    stands_in = agent.spec.upstream and agent.spec.max_steps == 1 and outcome.route != "house"
    if episode.fallback if episode else stands_in:
        marks["fallback"] = True
    return ChatResult(id, outcome, calls, marks, len(context.steps))
