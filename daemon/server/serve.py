"""Serves a core over HTTP and MQTT, and runs its periodic work."""

import asyncio
import json
import secrets
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from functools import partial
from typing import Any

import uvicorn
from starlette.applications import Starlette

from habitd.daemon.background import running
from habitd.daemon.server.app import Core, Loop
from habitd.daemon.server.http.api import application
from habitd.daemon.server.http.auth import Access
from habitd.daemon.server.mqtt.broker import embedded_broker
from habitd.daemon.server.mqtt.link import MqttLink
from habitd.store.errors import HabitError, Unavailable
from habitd.store.seeds import DAY

REVIVE_SECONDS = 1
MOST_REVIVALS, REVIVALS_SECONDS = 5, 600
PURGE_SECONDS = 60


class Listener:
    """The HTTP socket. It outlives a reload, so that a request meanwhile is not refused."""

    def __init__(self) -> None:
        self._bound: tuple[str, socket.socket] | None = None

    def on(self, listen: str) -> socket.socket:
        if not self._bound or self._bound[0] != listen:
            self.close()
            host, _, port = listen.rpartition(":")
            family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
            try:
                bound = socket.create_server((host.strip("[]"), int(port)), family=family)
            except OSError as error:
                raise HabitError(
                    f"cannot listen on {listen} (http.listen): {error.strerror}"
                ) from None
            bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._bound = listen, bound
        return self._bound[1].dup()

    def close(self) -> None:
        if self._bound:
            self._bound[1].close()
        self._bound = None


@asynccontextmanager
async def serving(core: Core, listener: Listener | None = None) -> AsyncIterator[str]:
    """Yields the HTTP address. The broker need not be up: /health says so until it is."""
    config, link, token = core.config, MqttLink(core), secrets.token_urlsafe()
    app = application(
        core, Access(token, config.tokens), lambda: [] if link.ready.is_set() else [link.problem]
    )
    async with AsyncExitStack() as stack:
        listener = listener or stack.enter_context(closing(Listener()))
        if config.mqtt.url == "embedded":
            await stack.enter_async_context(embedded_broker(config.mqtt.port))
        await core.warm_up()
        url = await stack.enter_async_context(_http(app, config.http.listen, listener))
        reviewing = Loop("writing memories", core.reviewer.catch_up, rest=1, log=core.log)
        periodic = _periodic_work(core)
        core.warning_sources += [partial(getattr, loop, "problem") for loop in periodic]
        for run in (link.run, reviewing.run, *(loop.run for loop in periodic)):
            await stack.enter_async_context(running(run()))
        address = core.folder.address
        address.touch(mode=0o600)
        address.write_text(json.dumps({"url": url, "token": token}))
        stack.callback(address.unlink, missing_ok=True)
        yield url


def _periodic_work(core: Core) -> list[Loop]:
    revivals = deque[float](maxlen=MOST_REVIVALS)

    async def revive() -> None:
        """Restarts a dead model before a task needs it, unless it keeps dying."""
        if not (problem := core.runtime.policy.problem):
            return
        if len(revivals) == MOST_REVIVALS and time.monotonic() - revivals[0] < REVIVALS_SECONDS:
            raise Unavailable(f"{problem}, after each of {MOST_REVIVALS} starts")
        await core.warm_up()
        if not core.runtime.policy.problem:
            revivals.append(time.monotonic())

    async def expire() -> None:
        while core.scheduler.busy_with():  # an erasure would end that cycle
            await asyncio.sleep(PURGE_SECONDS)
        await core.eraser.expire(core.config.retention)

    loops = [
        Loop("the schedule", core.scheduler.schedule),
        Loop("reviving the model", revive, REVIVE_SECONDS),
        Loop("finishing an erasure", core.eraser.finish, PURGE_SECONDS),
    ]
    return [*loops, Loop("retention", expire, DAY)] if core.config.retention.days else loops


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon handles them


@asynccontextmanager
async def _http(app: Starlette, listen: str, listener: Listener) -> AsyncIterator[str]:
    host, bound = listen.rpartition(":")[0], listener.on(listen)
    reachable = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    quiet: dict[str, Any] = {"log_config": None, "access_log": False}
    server = _Server(
        uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=5, **quiet)
    )
    task = asyncio.create_task(server.serve([bound]))
    try:
        yield f"http://{reachable}:{bound.getsockname()[1]}"
    finally:
        server.should_exit = True
        await task
