"""How fast an agent's messages may come, and how many of its tasks may wait."""

import time
from collections.abc import Callable

from habitd.daemon.config import Limits
from habitd.store.errors import Busy

RECOUNT_SECONDS = 0.1


class Throttle:
    def __init__(self, agent: str, limits: Limits, waiting: Callable[[], int]) -> None:
        self._agent, self._limits, self._waiting = agent, limits, waiting
        self._credit, self._credited = float(limits.rate), time.monotonic()
        self._room, self._full_until = 0, 0.0

    def admit_message(self) -> None:
        """A minute's worth may come at once."""
        rate, now = self._limits.rate, time.monotonic()
        self._credit = min(self._credit + (now - self._credited) * rate / 60, rate)
        self._credited = now
        if self._credit < 1:
            raise Busy(
                f"{self._agent} takes {rate} messages a minute (limits.rate): send it again later"
            )
        self._credit -= 1

    def admit_task(self) -> None:
        """Counting a long queue is slow, so it is counted only when its known room is used up."""
        if self._room <= 0 and time.monotonic() >= self._full_until:
            self._room = self._limits.queue - self._waiting()
            self._full_until = time.monotonic() + (RECOUNT_SECONDS if self._room <= 0 else 0)
        if self._room <= 0:
            raise Busy(
                f"{self._limits.queue} tasks of {self._agent} are waiting (limits.queue): "
                "send it again later"
            )
        self._room -= 1
