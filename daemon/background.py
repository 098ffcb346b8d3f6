"""Work beside live tasks: child processes, asyncio tasks, and pausing both."""

import asyncio
import math
import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

REPORT_RETRY = 0.1  # seconds
OWED = 0.25  # seconds of running that each second of pause earns background processes
PATIENCE, LONGEST_TURN = 5.0, 2.0  # seconds owed at which they get a turn, and its most


@dataclass(frozen=True)
class Deadline:
    """A time on a clock. By default it never comes."""

    at: float = math.inf
    clock: Callable[[], float] = time.monotonic

    @property
    def left(self) -> float:
        return self.at - self.clock()

    @property
    def passed(self) -> bool:
        return self.left <= 0


NO_DEADLINE = Deadline()


async def spawn(module: str, *arguments: object, **environment: str) -> asyncio.subprocess.Process:
    """Runs a module in its own process group, so that Ctrl-C reaches only the parent.

    Not in a new session: Linux would then ignore its low priority, and leave it frozen for ever
    if the parent were killed.
    """
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, *map(str, arguments)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        process_group=0,
        limit=2**24,
        env=environment | dict(os.environ),
    )


async def kill(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


def private_stdout() -> Callable[[str], None]:
    """Gives a child a function that sends lines to its parent. Other prints go to stderr."""
    channel = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return lambda line: print(line, file=channel, flush=True)


@dataclass
class _Child:
    process: asyncio.subprocess.Process
    lost: Callable[[float], object]
    unreported: float = 0  # seconds of pause

    def report(self) -> None:
        """Holds the seconds back while the child's input is full, so that it cannot pile up."""
        stdin = self.process.stdin
        if self.unreported and not (stdin and stdin.transport.get_write_buffer_size()):
            self.lost(self.unreported)
            self.unreported = 0


class BackgroundPauser:
    """Freezes background processes while the model decodes for a live task.

    A low priority is not enough: a model's threads wait for each other at every operation, so one
    that loses its core for a moment stalls them all. Under a load that never lets up, they
    still get a fifth of the time.
    """

    def __init__(self) -> None:
        self._children: list[_Child] = []
        self._timeouts: dict[asyncio.Timeout, float] = {}  # during a pause, the seconds left
        self._pauses, self._paused_at = 0, 0.0
        self._lost, self._owed, self._resumed_at = 0.0, 0.0, 0.0  # the first is that of all pauses
        self._retry: asyncio.TimerHandle | None = None
        self._released = asyncio.Event()
        self._released.set()

    def attach(
        self, process: asyncio.subprocess.Process, lost: Callable[[float], object] = lambda _: None
    ) -> None:
        """After a pause, `lost` gets its length in seconds, to write to the process's input."""
        self._children.append(_Child(process, lost))
        if self._pauses:
            self._signal(signal.SIGSTOP)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pauses may overlap. The processes resume when the last one ends."""
        if not self._pauses:
            self._freeze()
        self._pauses += 1
        try:
            yield
        finally:
            if self._pauses == 1:
                self._owed = self._owed_now()
            self._pauses -= 1
            if not self._pauses:
                self._resume()

    async def give_turn(self) -> None:
        """To be awaited before a pause. Lets the processes run first, if they are owed much."""
        while self._alive() and (excess := self._owed_now() - PATIENCE) > 0:
            await (self.resumed() if self._pauses else asyncio.sleep(excess))

    def deadline(self, seconds: float) -> Deadline:
        """One that does not count pauses."""
        return Deadline(self.clock() + seconds, self.clock)

    def clock(self) -> float:
        return (self._paused_at if self._pauses else time.monotonic()) - self._lost

    async def resumed(self) -> None:
        await self._released.wait()

    @asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[None]:
        """A time-out that does not count pauses."""
        async with asyncio.timeout(None if self._pauses else seconds) as timeout:
            self._timeouts[timeout] = seconds
            try:
                yield
            finally:
                del self._timeouts[timeout]

    def _owed_now(self) -> float:
        if self._pauses:
            earned = OWED * (time.monotonic() - self._paused_at)
            return min(self._owed + earned, PATIENCE + LONGEST_TURN)
        return max(self._owed - (time.monotonic() - self._resumed_at), 0)

    def _freeze(self) -> None:
        self._owed, now = self._owed_now(), asyncio.get_running_loop().time()
        self._paused_at = time.monotonic()
        self._released.clear()
        self._signal(signal.SIGSTOP)
        for timeout in self._pending():
            self._timeouts[timeout] = (timeout.when() or 0) - now
            timeout.reschedule(None)

    def _resume(self) -> None:
        now = asyncio.get_running_loop().time()
        for timeout in self._pending():
            timeout.reschedule(now + self._timeouts[timeout])
        self._signal(signal.SIGCONT)
        self._released.set()
        self._resumed_at = time.monotonic()
        self._lost += (length := self._resumed_at - self._paused_at)
        for child in self._children:
            child.unreported += length
        self._report()

    def _report(self) -> None:
        if self._retry:
            self._retry.cancel()
        for child in self._alive():
            child.report()
        if any(child.unreported for child in self._children):
            self._retry = asyncio.get_running_loop().call_later(REPORT_RETRY, self._report)

    def _pending(self) -> list[asyncio.Timeout]:
        return [timeout for timeout in self._timeouts if not timeout.expired()]

    def _alive(self) -> list[_Child]:
        self._children = [child for child in self._children if child.process.returncode is None]
        return self._children

    def _signal(self, number: int) -> None:
        for child in self._alive():
            with suppress(ProcessLookupError):
                child.process.send_signal(number)


@asynccontextmanager
async def running(work: Coroutine[None, None, None]) -> AsyncIterator[asyncio.Task[None]]:
    """Runs `work` beside the block, and cancels it when the block ends."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        while task.cancel():  # again if need be: a library's own failure can mask a cancellation
            await asyncio.wait([task], timeout=3)
        with suppress(asyncio.CancelledError):
            task.result()
