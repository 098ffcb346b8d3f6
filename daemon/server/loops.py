"""The daemon's endless loops, which outlive their own failures."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog

from habitd.store.log import Log

logger = structlog.get_logger()

FIRST_RETRY, LATER_RETRIES, LONGEST_RETRY = 0.5, 30, 300  # seconds


@dataclass
class Loop:
    """Runs `work` again after each `rest`; with a `log`, only once that has grown.

    A failure is logged, kept as `problem`, and retried after a growing delay.
    """

    name: str
    work: Callable[[], Awaitable[object]]
    rest: float = 0
    log: Log | None = None
    problem: str | None = None

    async def run(self) -> None:
        delay = first = min(max(self.rest, FIRST_RETRY), LONGEST_RETRY)
        while True:
            seen = self.log.head.seq if self.log else 0
            try:
                await self.work()
            except Exception as error:
                self.problem = f"{self.name} is failing: {error}"
                logger.error(f"{self.name} is failing", cause=error, retry_in=delay)
                await asyncio.sleep(delay)
                delay = max(min(delay * 2, LATER_RETRIES), first)
            else:
                self.problem, delay = None, first
                if self.log:
                    await self.log.beyond(seen)
                await asyncio.sleep(self.rest)
