"""The daemon's life: start, watch its health, reload on SIGHUP, stop on SIGTERM or SIGINT."""

import asyncio
import gc
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing, suppress

import structlog

from habitd.daemon.config import Config
from habitd.daemon.core import Core
from habitd.daemon.logs import start_logging
from habitd.daemon.serve import Listener, serving
from habitd.daemon.service.notify import Notifier
from habitd.daemon.transport.access import Access
from habitd.daemon.upkeep import running
from habitd.store.errors import HabitError

log = structlog.get_logger()

STOP_SECONDS = 30  # for the tasks in hand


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
            core.complaints.append(lambda: self._refusal)
            url = await stack.enter_async_context(serving(core, self._listener))
        gc.unfreeze()  # what a reload has left
        gc.collect()
        gc.freeze()  # or each burst of messages would have it walk all that was imported
        log.info("serving", http=url)
        self._systemd.say("READY=1")
        return core

    async def _serve(self, core: Core) -> Config:
        """Returns the next config."""
        async with running(self._watch(core)):
            try:
                return await self._next_config()
            except asyncio.CancelledError:
                self._systemd.say("STOPPING=1")
                raise
            finally:
                await core.fast.stop(STOP_SECONDS)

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
                self._systemd.say("READY=1")

    def _checked_config(self) -> Config:
        """Each secret must be readable, before anything is stopped for it."""
        config = self._read()
        _ = Access("", config.tokens), config.mqtt.address
        return config

    def _refuse(self, error: Exception) -> None:
        self._refusal = f"the new config was refused, and the old one stays: {error}"
        log.error(self._refusal)

    async def _watch(self, core: Core) -> None:
        """The watchdog starves only for what a restart can mend, which a full disk is not."""
        said = None
        while True:
            await core.log.pulse()
            if not core.is_stuck():
                self._systemd.alive()
            trouble = core.log.problem or core.folder.shortage()
            status = trouble or ("degraded" if core.outages() or core.warnings() else "serving")
            if status.partition(":")[0] != said:  # what follows may be a number that moves
                said = status.partition(":")[0]
                self._systemd.say(f"STATUS={' '.join(status.split())}")
                if trouble:
                    log.error(trouble)
            await asyncio.sleep(self._systemd.beat)
