"""The daemon: a core with its transports and its schedule."""

import asyncio
import gc
import json
import os
import secrets
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

import structlog
import uvicorn
from starlette.applications import Starlette

from habitd.daemon.config import Config
from habitd.daemon.core import Core
from habitd.daemon.transport.broker import embedded_broker
from habitd.daemon.transport.http import application
from habitd.daemon.transport.mqtt import MqttLink
from habitd.daemon.upkeep import Follower, running
from habitd.store.errors import HabitError

log = structlog.get_logger()

REVIVE_SECONDS = 5


async def serve(config: Config) -> None:
    """Runs until SIGTERM or SIGINT."""
    main = asyncio.current_task()
    assert main
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, main.cancel)
    log.info(
        "starting",
        data_dir=str(config.data_dir),
        model=config.model.served,
        agents=list(config.agents),
    )
    with suppress(asyncio.CancelledError):
        async with Core.open(config) as core, serving(core) as url:
            gc.freeze()  # or each burst of messages would have it walk all that was imported
            log.info("serving", http=url)
            _notify_systemd("READY=1")
            await asyncio.Event().wait()
    log.info("stopped")


@asynccontextmanager
async def serving(core: Core) -> AsyncIterator[str]:
    """Yields the HTTP address. The broker need not be up: /health says so until it is."""
    link, token = MqttLink(core), secrets.token_urlsafe()
    app = application(core, token, lambda: [] if link.ready.is_set() else [link.problem])
    async with AsyncExitStack() as stack:
        if core.config.mqtt.url == "embedded":
            await stack.enter_async_context(embedded_broker(core.config.mqtt.port))
        await core.warm_up()
        url = await stack.enter_async_context(_http(app, core.config.http.listen))
        await stack.enter_async_context(running(link.run()))
        await stack.enter_async_context(running(core.slow.schedule()))
        await stack.enter_async_context(running(_revive(core)))
        reviewing = Follower("writing memories", core.log, core.reviewer.catch_up, rest=1)
        await stack.enter_async_context(running(reviewing.run()))
        address = core.folder.address
        address.touch(mode=0o600)
        address.write_text(json.dumps({"url": url, "token": token}))
        stack.callback(address.unlink, missing_ok=True)
        yield url


async def _revive(core: Core) -> None:
    """Or a sender that waits for /health would wait for ever after a crash."""
    while True:
        await asyncio.sleep(REVIVE_SECONDS)
        if core.runtime.policy.problem:
            with suppress(HabitError):
                await core.warm_up()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon handles them


@asynccontextmanager
async def _http(app: Starlette, listen: str) -> AsyncIterator[str]:
    host, _, port = listen.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        raise HabitError(f"cannot listen on {listen} (http.listen): {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    reachable = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    quiet: dict[str, Any] = {"log_config": None, "access_log": False}
    server = _Server(
        uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=5, **quiet)
    )
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://{reachable}:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        await task


def _notify_systemd(state: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
            notifier.sendto(state.encode(), f"\0{path[1:]}" if path.startswith("@") else path)
