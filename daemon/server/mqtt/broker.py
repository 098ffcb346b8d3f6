"""The embedded broker, for a first run. It keeps nothing while the daemon is down."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

import structlog
from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.errors import BrokerError
from amqtt.session import Session

from habitd.store.errors import HabitError

log = structlog.get_logger()

_PEEK = 12  # bytes: enough to hold the version, and fewer than the shortest CONNECT has
_V311 = b"\x00\x04MQTT\x04"
_WRONG_VERSION = b"\x20\x02\x00\x01"  # the CONNACK that says so


class _PushbackReader(StreamReaderAdapter):  # type: ignore[misc]
    """A stream whose first bytes were read, and are put back."""

    def __init__(self, head: bytes, rest: asyncio.StreamReader) -> None:
        super().__init__(rest)
        self._head = head

    async def read(self, n: int) -> bytes:
        again, self._head = self._head[:n], self._head[n:]
        return again + bytes(await super().read(n - len(again)))


class _Broker(Broker):  # type: ignore[misc]
    """Works around two faults of amqtt 0.12."""

    async def stream_connected(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener_name: str
    ) -> None:
        """amqtt parses a CONNECT before it checks the version, and hangs on one of MQTT 5."""
        with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
            if _V311 in (head := await reader.readexactly(_PEEK)):
                streams = _PushbackReader(head, reader), StreamWriterAdapter(writer)
                await self.external_connected(*streams, listener_name)
            else:
                log.warning("refused a client: the embedded broker speaks only MQTT 3.1.1")
                writer.write(_WRONG_VERSION)

    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        """amqtt greets a new client with what is retained for anyone's subscriptions."""
        subscribers = self._subscriptions.get(subscription[0], ())
        if any(one.client_id == session.client_id for one, _ in subscribers):
            await super()._publish_retained_messages_for_subscription(subscription, session)


@asynccontextmanager
async def embedded_broker(port: int) -> AsyncIterator[None]:
    for library in ("amqtt", "transitions"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    anonymous = "amqtt.plugins.authentication.AnonymousAuthPlugin"
    broker = _Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {anonymous: {"allow_anonymous": True}},
        }
    )
    try:
        await broker.start()
    except BrokerError as error:
        raise HabitError(
            f"the embedded broker cannot listen on port {port} ({error.__cause__}). Change "
            f'mqtt.port or, to use a broker that runs there, set mqtt.url = "mqtt://127.0.0.1:{port}"'
            " and an mqtt.prefix that no other habitd has"
        ) from None
    log.info("the embedded broker listens", port=port)
    try:
        yield
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 3)
