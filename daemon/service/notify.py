"""systemd's notify protocol. Without a socket, it does nothing."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from habitd.daemon.upkeep import running

LONGEST_BEAT = 2.0  # seconds
PATIENCE = 5  # seconds
STATES = ("READY=1", "RELOADING=1", "STOPPING=1")
EXTENSION = 120_000_000  # microseconds


class Notifier:
    def __init__(self) -> None:
        path = os.environ.pop("NOTIFY_SOCKET", "")  # so that no child speaks for us
        self._address = f"\0{path[1:]}" if path.startswith("@") else path
        deadline = os.environ.get("WATCHDOG_USEC", "")
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._watched = int(deadline) / 1e6 if ours and deadline.isdecimal() else 0
        self.beat = min(self._watched / 3 or LONGEST_BEAT, LONGEST_BEAT)

    def say(self, *lines: str) -> None:
        """A change of state waits for room in a full socket. What is said often does not."""
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(PATIENCE if lines[0] in STATES else 0)
                sender.connect(self._address)
                sender.send("\n".join(lines).encode())

    def alive(self) -> None:
        if self._watched:
            self.say("WATCHDOG=1")

    def reloading(self) -> None:
        self.say("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    @asynccontextmanager
    async def taking_long(self) -> AsyncIterator[None]:
        """A first start downloads and converts a model, and a reload may too."""

        async def extend() -> None:
            while True:
                await asyncio.sleep(self.beat)
                self.say(f"EXTEND_TIMEOUT_USEC={EXTENSION}")
                self.alive()

        async with running(extend()):
            yield
