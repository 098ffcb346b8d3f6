"""The embedded broker, for a first run. It keeps nothing while the daemon is down."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from amqtt.broker import Broker
from amqtt.errors import BrokerError

from habitd.store.errors import HabitError


@asynccontextmanager
async def embedded_broker(port: int) -> AsyncIterator[None]:
    for chatty in ("amqtt", "transitions"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    anonymous = "amqtt.plugins.authentication.AnonymousAuthPlugin"
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {anonymous: {"allow_anonymous": True}},
        }
    )
    try:
        await broker.start()
    except BrokerError as error:
        raise HabitError(
            f"the embedded broker cannot listen on port {port} ({error.__cause__}). If a broker "
            f'runs there, set mqtt.url = "mqtt://127.0.0.1:{port}"; else change mqtt.port'
        ) from None
    try:
        yield
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 3)
