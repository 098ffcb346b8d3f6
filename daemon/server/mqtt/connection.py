"""The daemon's own connection to a broker. It reaches into aiomqtt and paho."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import aiomqtt
import paho.mqtt.properties
import structlog
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from habitd.daemon.config.network import Mqtt
from habitd.daemon.tools.broker import BrokerClient
from habitd.store.errors import HabitError, TooLarge

log = structlog.get_logger()

WINDOW = 200  # messages that the broker may have in flight, which bounds our queue
NEVER = 0xFFFFFFFF
NO_RETAIN, NO_QOS = 0x9A, 0x9B  # the reasons for which a broker refuses a will


def _read_text_leniently(buffer: bytes, _most: int) -> tuple[str, int]:
    length = int.from_bytes(buffer[:2])
    return bytes(buffer[2 : 2 + length]).decode(errors="replace"), length + 2


# paho refuses a U+FEFF in a property, which Mosquitto lets through. That message would then block
# the persistent session at every reconnect.
paho.mqtt.properties.readUTF = _read_text_leniently

_TABLES = dict(vars(Properties(PacketTypes.PUBLISH)))  # type: ignore[no-untyped-call]


def _share_tables(self: Properties, packetType: int) -> None:
    vars(self).update(_TABLES, packetType=packetType)


# paho builds the protocol's constant tables anew for each packet, which halves the rate of intake.
Properties.__init__ = _share_tables  # type: ignore[method-assign]


@dataclass(frozen=True)
class MqttMessage:
    topic: str
    payload: bytes
    retained: bool
    response_topic: str | None
    correlation: bytes | None
    mid: int
    qos: int
    filters: Sequence[int] = ()  # the identifiers of those that it came by, if the broker says


class Connection:
    def __init__(self, client: BrokerClient, *, version_5: bool) -> None:
        self._client, self._version_5 = client, version_5

    def any_of(self, names: Iterable[str]) -> Iterable[str]:
        """The topic levels to subscribe to, so as to hear all of these."""
        return ["+"] if self._client.limits.wildcards else names

    async def subscribe(self, topic: str, qos: int = 1, identifier: int | None = None) -> None:
        if not self._client.limits.wildcards and {"+", "#"} & set(topic):
            raise HabitError(f"the broker takes no wildcards, and so no subscription to {topic}")
        live_only = SubscribeOptions(qos=qos, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        how: dict[str, Any] = {"options": live_only} if self._version_5 else {"qos": qos}
        if identifier and self._version_5 and self._client.limits.identifiers:
            how["properties"] = _properties(
                PacketTypes.SUBSCRIBE, SubscriptionIdentifier=identifier
            )
        with _cancellable():
            codes: Any = await self._client.subscribe(topic, **how)
        if codes[0].is_failure:
            raise HabitError(f"the broker refused the subscription to {topic}: {codes[0]}")

    async def batches(self) -> AsyncIterator[list[MqttMessage]]:
        """Yields all waiting messages at once. aiomqtt would spend a turn of the loop on each."""
        client = self._client
        async for first in client.messages:
            arrived = [first]
            while len(arrived) < WINDOW:
                if client._queue.empty():
                    client._client.loop_read()
                if client._queue.empty():
                    break
                arrived.append(client._queue.get_nowait())
            yield list(map(_message, arrived))

    async def publish_all(self, messages: Sequence[tuple[str, str]]) -> None:
        """A broker acknowledges in order, so only the last is waited for."""
        for topic, payload in messages[:-1]:
            with _unless_too_large(topic):
                self._client.publish_nowait(topic, payload)
        for topic, payload in messages[-1:]:
            await self.publish(topic, payload)

    def acknowledge(self, message: MqttMessage) -> None:
        self._client._client.ack(message.mid, message.qos)

    async def publish(
        self, topic: str, payload: str, *, retain: bool = False, correlation: bytes | None = None
    ) -> None:
        """A message that is too large for the broker is logged, and not sent."""
        properties = self._correlating(correlation)
        with _cancellable(), _unless_too_large(topic):
            await self._client.publish(topic, payload, 1, retain=retain, properties=properties)

    def check_size(self, topic: str, payload: str, correlation: bytes | None = None) -> None:
        self._client.check_size(topic, payload, self._correlating(correlation))

    def _correlating(self, correlation: bytes | None) -> Properties | None:
        if correlation is None or not self._version_5:
            return None
        return _properties(PacketTypes.PUBLISH, CorrelationData=correlation)


@asynccontextmanager
async def connect(settings: Mqtt) -> AsyncIterator[Connection]:
    """The will is sent before the broker states its limits, so it is lowered to what is taken."""
    will = aiomqtt.Will(f"{settings.prefix}/status", "offline", qos=1, retain=True)
    async with AsyncExitStack() as stack:
        client = None
        while not client:
            try:
                client = await stack.enter_async_context(_new_client(settings, will))
            except aiomqtt.MqttCodeError as refusal:
                if refusal.rc == NO_RETAIN and will.retain:
                    will = replace(will, retain=False)
                elif refusal.rc == NO_QOS and will.qos:
                    will = replace(will, qos=0)
                else:
                    raise
        try:
            yield Connection(client, version_5=settings.version_5)
        finally:
            with suppress(aiomqtt.MqttError):  # a clean disconnect sends no will
                await client.publish(will.topic, "offline", 1, retain=True, timeout=2)


def _new_client(settings: Mqtt, will: aiomqtt.Will) -> BrokerClient:
    """A reused client would acknowledge the last connection's packet ids."""
    session: dict[str, Any] = {"clean_session": settings.url == "embedded"}
    if settings.version_5:
        kept = _properties(PacketTypes.CONNECT, SessionExpiryInterval=NEVER, ReceiveMaximum=WINDOW)
        session = {"clean_start": False, "properties": kept}
    client = BrokerClient(
        settings,
        identifier=f"habitd-{settings.prefix}",
        keepalive=settings.keepalive,
        will=will,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        **session,
    )
    client._client.manual_ack_set(True)  # aiomqtt would acknowledge on arrival
    client.pending_calls_threshold = 10 * WINDOW
    return client


@contextmanager
def _unless_too_large(topic: str) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        log.warning("a message was not sent", topic=topic[:200], detail=str(error))


@contextmanager
def _cancellable() -> Iterator[None]:
    """aiomqtt uses `wait_for`, which in Python 3.11 drops a cancellation that meets a result."""
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    yield
    if task.cancelling() > before:
        raise asyncio.CancelledError


def _message(message: aiomqtt.Message) -> MqttMessage:
    return MqttMessage(
        topic=message.topic.value,
        payload=bytes(message.payload),
        retained=message.retain,
        response_topic=getattr(message.properties, "ResponseTopic", None),
        correlation=getattr(message.properties, "CorrelationData", None),
        mid=message.mid,
        qos=message.qos,
        filters=getattr(message.properties, "SubscriptionIdentifier", ()),
    )


def _properties(packet: int, **values: object) -> Properties:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties
