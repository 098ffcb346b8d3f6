"""Background work that outlives its own failures."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress

import structlog

from habitd.store.log import Log

logger = structlog.get_logger()

RETRY_SECONDS = 300


@asynccontextmanager
async def running(work: Coroutine[None, None, None]) -> AsyncIterator[asyncio.Task[None]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        while task.cancel():  # again if need be: a library's own failure can mask a cancellation
            await asyncio.wait([task], timeout=3)
        with suppress(asyncio.CancelledError):
            task.result()


class Follower:
    """Runs `catch_up` whenever the log grows. After a failure it says so, waits, and retries."""

    def __init__(
        self, name: str, log: Log, catch_up: Callable[[], Awaitable[None]], rest: float = 0
    ) -> None:
        self.problem: str | None = None
        self._name, self._log, self._catch_up, self._rest = name, log, catch_up, rest

    async def run(self) -> None:
        delay = 0.5
        while True:
            seen = self._log.head.seq
            try:
                await self._catch_up()
            except Exception as error:
                self.problem = f"{self._name} is failing: {error}"
                logger.error(f"{self._name} is failing", cause=error, retry_in=delay)
                await asyncio.sleep(delay)
                delay = min(delay * 2, 30)
            else:
                self.problem, delay = None, 0.5
                await self._log.beyond(seen)
                await asyncio.sleep(self._rest)


class Chore:
    """Runs `work` again and again, with `rest` seconds between. A failure is said, and retried."""

    def __init__(self, name: str, work: Callable[[], Awaitable[object]], rest: float) -> None:
        self.problem: str | None = None
        self._name, self._work, self._rest = name, work, rest

    async def run(self) -> None:
        while True:
            try:
                await self._work()
            except Exception as error:
                logger.error(f"{self._name} is failing", cause=error)
                self.problem = f"{self._name} is failing: {error}"
            else:
                self.problem = None
            await asyncio.sleep(min(self._rest, RETRY_SECONDS) if self.problem else self._rest)
