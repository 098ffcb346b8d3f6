"""A chat request to an agent with an upstream: answered locally if proved, or else relayed."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from habitd.daemon.agent import obeying
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.conversation import for_caller, is_for_the_house
from habitd.daemon.agent.payloads import MOST_BYTES, TaskIn, parse
from habitd.daemon.agent.routes import Outcome, Query
from habitd.daemon.models.base import Usage
from habitd.daemon.models.openai import HttpError
from habitd.daemon.models.upstream import UpstreamModel
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.chat import ChatIn, ChatResult, as_task, result_of
from habitd.daemon.server.http.corrections import task_of_calls
from habitd.daemon.server.http.transcript import Transcript
from habitd.daemon.tasks.cascade.cascade import Cascade, Plan
from habitd.daemon.tasks.cascade.ledger import NO_AGENT, Ledger, digest
from habitd.daemon.tasks.live import (
    LiveTask,
    answered,
    decision_of,
    for_the_house,
    outcome_of,
    rules_alone,
)
from habitd.daemon.text import storable
from habitd.store.errors import HabitError, TooLarge, Unavailable
from habitd.store.events import Answered, ChatContext, Way
from habitd.store.experience import Task
from habitd.store.outputs import Output

MOST_RELAYED = 64 * 2**20  # bytes of a request, which may hold images
ERASURE_POLL = 0.05  # seconds
UNKNOWN = 0.5  # the confidence that is logged for upstream's answer


def prompt_of(body: dict[str, Any]) -> str:
    """A digest of the request's system prompt, tools and schema."""
    system = [
        message.get("content")
        for message in body["messages"]
        if isinstance(message, dict) and message.get("role") in ("system", "developer")
    ]
    frame = [system, *(body.get(key) for key in ("tools", "tool_choice", "response_format"))]
    return digest(json.dumps(frame, sort_keys=True))


@dataclass
class Relay:
    """One request. Only one user message in text, with no earlier turn, is learnt from."""

    core: Core
    cascade: Cascade | None
    model: UpstreamModel
    ledger: Ledger
    body: dict[str, Any]
    plan: Plan | None = None

    async def answer(self, size: int, key: str | None) -> Response | ChatResult | None:
        """None if the agent's worker is to answer: a command, a fallback, or a known key."""
        core, cascade = self.core, self.cascade
        if cascade and size <= MOST_BYTES and await self._is_a_command(cascade.agent):
            return None
        if cascade:
            core.intake.meter(cascade.agent)
        if cascade and size <= MOST_BYTES and (task := self._task(cascade, key)):
            if not core.intake.is_taken(task.agent, task.id):
                self.plan = await self._plan(cascade, task)
            elif _can_be_replayed(core.reader.task(task.agent, task.id)):
                return None
        if cascade and self.plan and self.plan.local:
            task, episode = self.plan.live.task, cascade.serve(self.plan, self._second_opinion)
            await core.intake.finished(task, episode)
            assert task.framing
            return result_of(cascade.agent, task.id, outcome_of(episode), task.framing, episode)
        start = time.monotonic()
        try:
            ruled = await self._ruled(size, key)
            return await (self._under_rules(*ruled) if ruled else self._relay())
        except HttpError as refusal:
            return Response(refusal.body, refusal.status, media_type="application/json")
        except Unavailable as outage:
            if self._can_fall_back(size):
                return None
            self._record("refused", start)
            raise HTTPException(503, str(outage), {"retry-after": "5"}) from None

    async def _is_a_command(self, agent: Agent) -> bool:
        """Whether the agent's house understands the message, or made the calls that it follows."""
        if not agent.spec.house:
            return False
        try:
            asked, chat, said = as_task(parse(ChatIn, self.body), None)
        except HabitError:
            return False
        if not (chat.tools and is_for_the_house(agent.spec, chat)):
            return False
        if chat.steps:
            task = task_of_calls(self.core, agent, said[-1], asked.subject)
            return bool(task and task.episode and task.episode.route != "upstream")
        _, deployment = await for_the_house(agent, asked.input, chat, self.core.reader)
        return bool((decision := decision_of(deployment)) and decision.is_understood)

    async def _plan(self, cascade: Cascade, task: Task) -> Plan:
        """An erasure waits for the worker and not for this request, so this one waits for it."""
        while True:
            while (revision := cascade.revision()) is None:
                await asyncio.sleep(ERASURE_POLL)
            live = await LiveTask.prepare(cascade.agent, task, self.core.log, self.core.reader)
            plan = await cascade.plan(live)
            if cascade.revision() == revision:
                return plan

    def _task(self, cascade: Cascade, key: str | None) -> Task | None:
        with suppress(HabitError):
            request = parse(ChatIn, self.body)
            asked, chat, _ = as_task(request, key)
            cascade.agent.as_stored.check_subject(asked.subject)
            alone = sum(one.role not in ("system", "developer") for one in request.messages) == 1
            alone &= not self.body.get("logprobs")  # which a local answer would lack
            if alone and cascade.agent.as_stored(asked.input) == asked.input:
                chat = chat.model_copy(update={"digest": prompt_of(self.body)})
                return _unlogged(cascade, asked, chat)
        return None

    def _can_fall_back(self, size: int) -> bool:
        if not (self.cascade and self.model.spec.on_failure == "local" and size <= MOST_BYTES):
            return False
        try:
            asked, chat, _ = as_task(parse(ChatIn, self.body), None)
            for_caller(self.cascade.agent.prompter, chat).admit(asked.input)
        except HabitError:
            return False
        return True

    async def _relay(self) -> Response:
        transcript = Transcript(self.plan.live.task.id if self.plan else None)
        start, headers = time.monotonic(), {"x-habitd-route": "upstream"}
        first, chunks = await self._open(self.body)
        if not self.body.get("stream"):
            whole = transcript.whole(first + b"".join([chunk async for chunk in chunks]))
            self._record("upstream", start, transcript.usage(self.body))
            await self._learn(transcript)
            return Response(whole, headers=headers, media_type="application/json")

        async def events() -> AsyncIterator[bytes]:
            try:
                async with aclosing(chunks):
                    yield transcript.feed(first)
                    async for chunk in chunks:
                        yield transcript.feed(chunk)
                await self._learn(transcript)
                yield transcript.ending()
            except HabitError as error:
                failure = {"error": {"message": str(error), "type": "server_error"}}
                yield f"\ndata: {json.dumps(failure)}\n\n".encode()
            finally:
                self._record("upstream", start, transcript.usage(self.body))

        return StreamingResponse(events(), headers=headers, media_type="text/event-stream")

    async def _ruled(self, size: int, key: str | None) -> tuple[Query, Task] | None:
        """The request as a query, in whichever turn of its chat, if any rule holds for it."""
        if not self.cascade or size > MOST_BYTES:
            return None
        if self.plan:
            live = self.plan.live
            query = replace(live.query, recall=live.query.recall.without_found_rules())
            return (query, live.task) if query.recall.rules else None
        await (agent := self.cascade.agent).memory.current()
        with suppress(HabitError):
            if agent.memory.notes.with_rules():
                task = _unlogged(self.cascade, *as_task(parse(ChatIn, self.body), key)[:2])
                query = agent.dry_run(await rules_alone(agent, task.input))
                query = replace(query, prompter=for_caller(agent.prompter, task.framing))
                return (query, task) if query.recall.rules else None
        return None

    async def _under_rules(self, query: Query, task: Task) -> Response | ChatResult:
        """Upstream's reply is read whole. One that is no answer of the agent's is passed on."""
        assert self.cascade and task.framing
        agent, free = self.cascade.agent, self.body.get("tool_choice") in (None, "auto", "required")
        outcome = obeying.decided(query) if free else None
        if not outcome:
            reply, outcome = await self._whole(query, obeying.chosen(query) if free else None)
            if outcome and free and obeying.needs_another_tool(query, outcome.output):
                reply, outcome = await self._whole(query, obeying.chosen(query, outcome.output))
            if not outcome:
                return reply
        outcome = await asyncio.to_thread(obeying.obeyed, query, outcome)
        episode = answered(agent, task, outcome).model_copy(update={"unsure": False})
        if self.plan and agent.as_stored(outcome.output) == outcome.output:
            self.cascade.compare(self.plan, outcome.output)
            await self.core.intake.finished(task, episode)
        return result_of(agent, task.id, outcome, task.framing, episode)

    async def _whole(self, query: Query, tool: str | None) -> tuple[Response, Outcome | None]:
        """Upstream's reply as it came, and as an answer. With a `tool`, it must call that."""
        start, transcript, body = time.monotonic(), Transcript(None), {**self.body}
        if tool and body.get("tools"):
            body["tool_choice"] = {"type": "function", "function": {"name": tool}}
        first, chunks = await self._open(body)
        raw, streams = first + b"".join([chunk async for chunk in chunks]), body.get("stream")
        (transcript.feed if streams else transcript.whole)(raw)
        self._record("upstream", start, usage := transcript.usage(body))
        kind = "text/event-stream" if streams else "application/json"
        reply = Response(raw, headers={"x-habitd-route": "upstream"}, media_type=kind)
        try:
            said = transcript.output(query.prompter)
        except Invalid:
            return reply, None
        return reply, Outcome(output=said, route="upstream", confidence=UNKNOWN, usage=usage)

    async def _open(self, body: dict[str, Any]) -> tuple[bytes, AsyncGenerator[bytes, None]]:
        """The first bytes of the reply, after which it is too late to fall back, and the rest."""
        self.ledger.admit(self.model.spec)
        chunks = self.model.forward(body)
        try:
            return await anext(chunks, b""), chunks
        except HabitError:
            self.ledger.refund()
            raise

    async def _second_opinion(self) -> Output | None:
        start, transcript = time.monotonic(), Transcript(None)
        first, chunks = await self._open(self.body)
        read = transcript.feed if self.body.get("stream") else transcript.whole
        read(first + b"".join([chunk async for chunk in chunks]))
        self._record("audit", start, transcript.usage(self.body))
        with suppress(Invalid):
            assert self.plan
            said = Outcome(output=self._output(transcript))
            return (await asyncio.to_thread(obeying.obeyed, self.plan.live.query, said)).output
        return None

    async def _learn(self, transcript: Transcript) -> None:
        if not (self.plan and self.cascade):
            return
        task, usage = self.plan.live.task, transcript.usage(self.body)
        try:
            said: dict[str, object] = {"output": self._output(transcript)}
        except Invalid as fault:
            error = storable(f"upstream's reply was passed on, and is not learnt: {fault}")
            said = {"output": None, "error": error, "partial": storable(transcript.reply.text)}
        about = {"agent": task.agent, "id": task.id, "baseline": self.plan.live.baseline}
        episode = Answered(**about, route="upstream", confidence=UNKNOWN, **said, **vars(usage))
        self.cascade.compare(self.plan, episode.output)
        with suppress(Unavailable):  # a full disk need not cost the caller its answer
            await self.core.intake.finished(task, episode)

    def _output(self, transcript: Transcript) -> Output:
        assert self.plan and self.cascade
        agent = self.cascade.agent
        output = agent.format.check(transcript.output(self.plan.live.query.prompter))
        if agent.as_stored.answer(output, agent.format) != output:
            raise Invalid("it holds a secret")
        return output

    def _record(self, way: Way, start: float, usage: Usage = Usage()) -> None:
        agent = self.cascade.agent.name if self.cascade else NO_AGENT
        self.ledger.record(self.model.spec, agent, way, start, prompt_of(self.body), usage)


def _can_be_replayed(task: Task | None) -> bool:
    """False if upstream's reply was passed on, and the log does not hold it."""
    episode = task.episode if task else None
    return not (episode and episode.route == "upstream" and not episode.output)


def _unlogged(cascade: Cascade, asked: TaskIn, chat: ChatContext) -> Task:
    """A system prompt that is too long for the local model is left out: the encoder needs none."""
    # As the log will have it, and as the model may cache it on disk.
    chat = chat.model_copy(update={"system": cascade.agent.as_stored(chat.system)})
    try:
        for_caller(cascade.agent.prompter, chat).admit(asked.input)
    except TooLarge:
        chat = chat.model_copy(update={"system": ""})
        for_caller(cascade.agent.prompter, chat).admit(asked.input)
    assert asked.id
    return Task.new(cascade.agent.name, asked.id, asked.input, asked.subject, chat)
