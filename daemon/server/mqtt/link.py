"""Tasks, feedback and results over MQTT. A message is acknowledged only once it is logged."""

import asyncio
import json
import sqlite3
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import structlog

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import (
    PATIENCE,
    FeedbackIn,
    TaskIn,
    decode_payload,
    json_of,
    parse,
    task_of,
)
from habitd.daemon.server.app import Core
from habitd.daemon.server.mqtt.connection import WINDOW, Connection, MqttMessage, connect
from habitd.daemon.server.mqtt.home_assistant import Devices
from habitd.daemon.server.mqtt.subscriptions import Subscriptions
from habitd.daemon.tasks.intake import Receipt
from habitd.daemon.tasks.worker import result
from habitd.daemon.text import as_text
from habitd.store.errors import HabitError, NotFound, TooLarge, Unavailable
from habitd.store.events import Delivered, Reply
from habitd.store.experience import Task

log = structlog.get_logger()

ECHO_SECONDS = 10
FIRST_RETRY, LONGEST_RETRY = 0.25, 10  # seconds

_JSON = json.JSONEncoder(ensure_ascii=False)


class MqttLink:
    """Stays connected for as long as it runs."""

    def __init__(self, core: Core) -> None:
        self.ready = asyncio.Event()
        self.problem = "not yet connected to the MQTT broker"
        self._core, self._subscriptions = core, Subscriptions(core)

    async def run(self) -> None:
        delay = FIRST_RETRY
        while True:
            try:
                async with connect(self._core.config.mqtt) as connection:
                    await Session(self._core, connection, self._subscriptions).run(self.ready)
            except* Exception as failure:
                cause = failure.exceptions[0]
                self.problem = f"no connection to the MQTT broker: {cause or type(cause).__name__}"
            worked = self.ready.is_set() and not self._core.log.problem
            delay = FIRST_RETRY if worked else min(delay * 2, LONGEST_RETRY)
            self.ready.clear()
            log.warning(self.problem, retry_in=delay)
            await asyncio.sleep(delay)


@dataclass(frozen=True)
class Arrival:
    """What became of a message at intake: a receipt, an error, or nothing."""

    message: MqttMessage
    agent: str = ""
    kind: str = ""
    id: object = None
    receipt: Receipt | None = None
    reply: Reply | None = None
    error: str | None = None
    durable: Awaitable[None] | None = None  # of what gets no receipt
    last: bool = True  # of those that one message makes


class Session:
    """Handles the messages of one connection."""

    def __init__(self, core: Core, connection: Connection, subscriptions: Subscriptions) -> None:
        self._core, self._connection, self._subscriptions = core, connection, subscriptions
        home = core.config.home_assistant
        self._devices = home and Devices(core, home, connection)
        self._prefix, self._outbox = core.config.mqtt.prefix, Outbox(core, connection)
        self._arrivals: asyncio.Queue[list[Arrival]] = asyncio.Queue()
        self._echoed = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    async def run(self, ready: asyncio.Event) -> None:
        async with self._tasks as tasks:
            tasks.create_task(self._receive())
            tasks.create_task(self._acknowledge())
            for agent in self._connection.any_of(self._core.config.agents):
                for kind in ("task", "feedback"):
                    await self._connection.subscribe(f"{self._prefix}/{agent}/{kind}")
            await self._connection.subscribe(f"{self._prefix}/status")
            for topic, identifier in self._subscriptions.filters.items():
                await self._connection.subscribe(topic, identifier=identifier)
            await self._announce()
            if self._devices:
                tasks.create_task(self._devices.run())
            tasks.create_task(self._outbox.deliver())
            ready.set()
            log.info("connected to the MQTT broker")

    async def _announce(self) -> None:
        """A publish that an ACL denies looks like one that worked, so wait to hear it."""
        status = f"{self._prefix}/status"
        await self._connection.publish(status, "online", retain=True)
        try:
            async with asyncio.timeout(ECHO_SECONDS):
                await self._echoed.wait()
        except TimeoutError:
            raise HabitError(f"our message to {status} never came back: check the ACL") from None

    async def _receive(self) -> None:
        async for batch in self._connection.batches():
            self._arrivals.put_nowait(
                [one for message in batch for one in await self._dispatch(message)]
            )

    async def _dispatch(self, message: MqttMessage) -> list[Arrival]:
        if message.topic.startswith(f"{self._prefix}/"):
            return [await self._admit(message)]
        if self._devices and (message.topic, message.payload) == (self._devices.birth, b"online"):
            self._tasks.create_task(self._devices.announce())
        arrivals = []
        for name, one in () if message.retained else self._subscriptions.matching(message):
            try:
                outcome: dict[str, Any] = {"durable": self._subscriptions.admit(name, message)}
            except HabitError as error:
                outcome = {"error": f"subscriptions.{name}: {error}"}
            arrivals.append(Arrival(message, one.agent, last=False, **outcome))
        return [*arrivals, Arrival(message)]

    async def _press(self, devices: Devices, agent: str, message: MqttMessage) -> None:
        try:
            await devices.press(self._core.agents[agent], decode_payload(message.payload))
        except HabitError as error:
            await self._refuse(Arrival(message, agent), str(error))

    async def _admit(self, message: MqttMessage) -> Arrival:
        agent, _, kind = message.topic.removeprefix(f"{self._prefix}/").rpartition("/")
        if (agent, kind) == ("", "status") and not message.retained:
            self._echoed.set()
        if kind == "press" and agent and self._devices and not message.retained:
            self._tasks.create_task(self._press(self._devices, agent, message))
        # A retained message is an old one, replayed at each subscription.
        if not agent or kind not in ("task", "feedback") or message.retained:
            return Arrival(message)
        body, reply = None, None
        try:
            reply = self._reply_for(message) if kind == "task" else None
            text = decode_payload(message.payload)
            body = task_of(text) if kind == "task" else json_of(text)
            intake, known = self._core.intake, self._core.agents[agent]
            if kind == "task":
                receipt = intake.task(known, parse(TaskIn, body), reply)
                return Arrival(message, agent, kind, receipt.id, receipt, reply)
            await intake.check_feedback(known, feedback := parse(FeedbackIn, body))
            receipt = intake.feedback(known, feedback)
            if feedback.comment and not receipt.repeated:
                self._tasks.create_task(self._report(known, receipt))
            return Arrival(message, agent, kind, receipt.id, receipt)
        except sqlite3.Error:  # our fault, so it stays unacknowledged
            raise
        except Exception as error:  # whatever it is, or the broker would send it again for ever
            if not isinstance(error, HabitError):
                log.exception("a message failed", topic=message.topic[:200])
            id = body.get("id") if isinstance(body, dict) else None
            return Arrival(message, agent, kind, id, reply=reply, error=str(error) or repr(error))

    async def _report(self, agent: Agent, receipt: Receipt) -> None:
        """Tells what became of a comment. The changed answers are others' tasks, and not listed."""
        with suppress(HabitError):
            await receipt.durable
            if note := await self._core.advice.on_comment(agent, receipt.id, PATIENCE):
                body = {"id": receipt.id, "note": note | {"changes": []}}
                await self._outbox.publish(agent.name, "note", body)

    def _reply_for(self, message: MqttMessage) -> Reply:
        """Checks the response topic, lest a sender make habitd publish where only habitd may."""
        topic, allowed = message.response_topic, self._core.config.mqtt.replies_under
        if topic is None:
            return Reply()
        ours = topic.startswith(f"{self._prefix}/") and topic.endswith(("/task", "/feedback"))
        if not topic.startswith(allowed) or ours or {"+", "#", "\0"} & set(topic):
            raise HabitError(
                f"a response topic must be a plain topic under {allowed} (mqtt.reply_prefix)"
            )
        correlation = message.correlation
        return Reply(topic=topic, correlation=None if correlation is None else correlation.hex())

    async def _acknowledge(self) -> None:
        """After a failure nothing is acknowledged: the broker sends it again when we reconnect."""
        while True:
            batch = await self._arrivals.get()
            stored = await self._stored(batch)
            receipts = [
                (f"{self._prefix}/{one.agent}/receipt", encode({"id": one.id, "kind": one.kind}))
                for one in stored
            ]
            await self._connection.publish_all(receipts)
            for arrival in stored:
                self._answer_again(arrival)
            for arrival in batch:  # MQTT wants acknowledgements in order
                if arrival.last:
                    self._connection.acknowledge(arrival.message)

    async def _stored(self, batch: list[Arrival]) -> list[Arrival]:
        """Waits for the commits, refuses what failed, and returns the arrivals with receipts."""
        outage = None
        for arrival in batch:
            try:
                if durable := arrival.receipt.durable if arrival.receipt else arrival.durable:
                    await durable
                elif arrival.error:
                    await self._refuse(arrival, arrival.error)
            except Unavailable as error:
                outage = error
                await self._refuse(arrival, str(error))
        if outage:
            self._subscriptions.reset_debounce()
            raise outage
        return [arrival for arrival in batch if arrival.receipt]

    def _answer_again(self, arrival: Arrival) -> None:
        if arrival.receipt and arrival.receipt.repeated and arrival.reply:
            task = self._core.reader.task(arrival.agent, arrival.receipt.id)
            if task and (task.state == "done" or task.reply != arrival.reply):  # not in the outbox
                self._tasks.create_task(
                    self._outbox.send_result(arrival.agent, task.id, arrival.reply)
                )

    async def _refuse(self, arrival: Arrival, error: str) -> None:
        log.warning("refused a message", topic=arrival.message.topic[:200], detail=error)
        named = {"id": arrival.id} if isinstance(arrival.id, str | int) else {}
        await self._outbox.publish(arrival.agent, "error", named | {"error": error})
        await self._outbox.reply(arrival.reply, named | {"error": error})


class Outbox:
    """Publishes results and refusals."""

    def __init__(self, core: Core, connection: Connection) -> None:
        self._core, self._connection, self._prefix = core, connection, core.config.mqtt.prefix

    async def deliver(self) -> None:
        """Sends results for ever. A crash between sending and logging repeats a result."""
        while True:
            seen, unsent = self._core.log.head.seq, self._core.reader.unsent(WINDOW)
            for task in self._still_known(unsent):
                await self.send_result(task.agent, task.id, task.reply or Reply())
            if sent := self._still_known(unsent):
                await self._core.log.append(*(Delivered(agent=t.agent, id=t.id) for t in sent))
            await self._core.log.beyond(seen)

    def _still_known(self, tasks: list[Task]) -> list[Task]:
        return [task for task in tasks if self._core.intake.knows(task.agent, task.id)]

    async def send_result(self, agent: str, id: str, reply: Reply) -> None:
        try:
            body = result(await self._core.workers.finished(agent, id, outwait_outages=True))
        except NotFound:  # erased meanwhile
            return
        try:
            self._connection.check_size(f"{self._prefix}/{agent}/result", text := encode(body))
            if reply.topic and not reply.bare:
                self._connection.check_size(reply.topic, text, _correlation(reply))
        except TooLarge as error:
            lost = f"the result cannot be sent, as {error}: ask again over HTTP, with this id"
            body |= {"output": None, "memories": [], "error": lost}
        await self.publish(agent, "result", body)
        if "error" in body:
            await self.publish(agent, "error", {"id": id, "error": body["error"]})
        if not reply.bare:
            await self.reply(reply, body)
        elif reply.topic and "error" not in body and not body["unsure"]:
            await self._connection.publish(reply.topic, as_text(body["output"]))

    async def reply(self, reply: Reply | None, body: Mapping[str, object]) -> None:
        if reply and reply.topic:
            correlation = _correlation(reply)
            await self._connection.publish(reply.topic, encode(body), correlation=correlation)

    async def publish(self, agent: str, kind: str, body: Mapping[str, object]) -> None:
        topic = f"{self._prefix}/{agent}/{kind}"
        if len(topic.encode()) <= 0xFFFF:  # a sender's topic may have had the longest name there is
            await self._connection.publish(topic, encode(body))


def _correlation(reply: Reply) -> bytes | None:
    return None if reply.correlation is None else bytes.fromhex(reply.correlation)


def encode(body: Mapping[str, object]) -> str:
    # A refused id may hold a lone surrogate, which only an escape can carry.
    return _JSON.encode(body).encode(errors="backslashreplace").decode()
