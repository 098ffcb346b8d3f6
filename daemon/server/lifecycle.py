"""The daemon's life under systemd: start, watchdog, reload on SIGHUP, stop on SIGTERM."""

import asyncio
import gc
import os
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    suppress,
)

import structlog

from habitd.daemon.background import running
from habitd.daemon.config.schema import Config
from habitd.daemon.logs import start_logging
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.auth import Access
from habitd.daemon.server.serve import Listener, serving
from habitd.store.errors import HabitError

log = structlog.get_logger()

LONGEST_INTERVAL = 2.0  # seconds between watchdog pings
SEND_SECONDS = 5  # for room in systemd's socket
STOP_SECONDS = 30  # for the tasks that are being answered
STATES = ("READY=1", "RELOADING=1", "STOPPING=1")
EXTENSION = 120_000_000  # microseconds


class Notifier:
    """Sends sd_notify messages, if systemd listens."""

    def __init__(self) -> None:
        path = os.environ.pop("NOTIFY_SOCKET", "")  # so that no child inherits it
        self._address = f"\0{path[1:]}" if path.startswith("@") else path
        deadline = os.environ.get("WATCHDOG_USEC", "")
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._watched = int(deadline) / 1e6 if ours and deadline.isdecimal() else 0
        self.interval = min(self._watched / 3 or LONGEST_INTERVAL, LONGEST_INTERVAL)

    def send(self, *lines: str) -> None:
        """A change of state waits for room in a full socket. Repeated messages do not."""
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(SEND_SECONDS if lines[0] in STATES else 0)
                sender.connect(self._address)
                sender.send("\n".join(lines).encode())

    def alive(self) -> None:
        if self._watched:
            self.send("WATCHDOG=1")

    def reloading(self) -> None:
        self.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    @asynccontextmanager
    async def taking_long(self) -> AsyncIterator[None]:
        """Extends systemd's time-out, as a start or a reload may download and convert a model."""

        async def extend() -> None:
            while True:
                await asyncio.sleep(self.interval)
                self.send(f"EXTEND_TIMEOUT_USEC={EXTENSION}")
                self.alive()

        async with running(extend()):
            yield


class Daemon:
    def __init__(
        self,
        read: Callable[[], Config],
        open_core: Callable[[Config], AbstractAsyncContextManager[Core]] = Core.open,
    ) -> None:
        self._read, self._open_core = read, open_core
        self._systemd, self._listener = Notifier(), Listener()
        self._hang_up = asyncio.Event()
        self._refusal: str | None = None

    async def run(self) -> None:
        main, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert main
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, main.cancel)
        loop.add_signal_handler(signal.SIGHUP, self._hang_up.set)
        config, former = self._checked_config(), None
        with suppress(asyncio.CancelledError), closing(self._listener):
            while True:
                async with AsyncExitStack() as stack:
                    try:
                        core = await self._start(config, stack)
                    except (HabitError, OSError) as error:
                        if not former:
                            raise
                        self._refuse(error)
                        config, former = former, None
                    else:
                        config, former = await self._serve(core), config
        log.info("stopped")

    async def _start(self, config: Config, stack: AsyncExitStack) -> Core:
        start_logging(config.log.level, text=config.log.text)
        about = {"data_dir": str(config.data_dir), "model": config.served}
        log.info("starting", **about, agents=list(config.agents))
        async with self._systemd.taking_long():
            core = await stack.enter_async_context(self._open_core(config))
            core.warning_sources.append(lambda: self._refusal)
            url = await stack.enter_async_context(serving(core, self._listener))
        gc.unfreeze()  # what a reload has left
        gc.collect()
        gc.freeze()  # or each burst of messages would have it walk all that was imported
        log.info("serving", http=url)
        self._systemd.send("READY=1")
        return core

    async def _serve(self, core: Core) -> Config:
        """Serves until a reload, and returns the new config."""
        async with running(self._watch(core)):
            try:
                return await self._next_config()
            except asyncio.CancelledError:
                self._systemd.send("STOPPING=1")
                raise
            finally:
                await core.workers.stop(STOP_SECONDS)

    async def _next_config(self) -> Config:
        while True:
            await self._hang_up.wait()
            self._hang_up.clear()
            self._systemd.reloading()
            try:
                config, self._refusal = self._checked_config(), None
                return config
            except HabitError as error:
                self._refuse(error)
                self._systemd.send("READY=1")

    def _checked_config(self) -> Config:
        """Reads the config and its secrets, so that a bad one is refused before anything stops."""
        config = self._read()
        _ = Access("", config.tokens), config.mqtt.address
        return config

    def _refuse(self, error: Exception) -> None:
        self._refusal = f"the new config was refused, and the old one stays: {error}"
        log.error(self._refusal)

    async def _watch(self, core: Core) -> None:
        """Pings the watchdog, unless a restart would help. With a full disk it would not."""
        reported = None
        while True:
            await core.log.pulse()
            if not core.is_stuck():
                self._systemd.alive()
            trouble = core.log.problem or core.folder.shortage()
            status = trouble or ("degraded" if core.outages() or core.warnings() else "serving")
            if status.partition(":")[0] != reported:  # what follows may be a number that moves
                reported = status.partition(":")[0]
                self._systemd.send(f"STATUS={' '.join(status.split())}")
                if trouble:
                    log.error(trouble)
            await asyncio.sleep(self._systemd.interval)
