"""Work beside live tasks: child processes, asyncio tasks, and pausing both."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress


async def spawn(module: str, *arguments: object, **environment: str) -> asyncio.subprocess.Process:
    """In a process group of its own, so that Ctrl-C reaches only the parent, which then ends it.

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
    """In the child: a way to send lines that no library's printing can disturb."""
    channel = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return lambda line: print(line, file=channel, flush=True)


class BackgroundPauser:
    """Freezes the background's processes while a task is live.

    A low priority is not enough: a model's threads wait for each other at every operation, so one
    that loses its core for a moment stalls them all.
    """

    def __init__(self) -> None:
        self._processes: dict[asyncio.subprocess.Process, Callable[[float], object]] = {}
        self._timeouts: dict[asyncio.Timeout, float] = {}  # while applied, the seconds left
        self._hands, self._holding = 0, ExitStack()
        self._released = asyncio.Event()
        self._released.set()

    def attach(
        self, process: asyncio.subprocess.Process, lost: Callable[[float], object] = lambda _: None
    ) -> None:
        """`lost` hears of the seconds for which the brake was applied, at each release."""
        self._processes[process] = lost
        if not self._released.is_set():
            self._signal(signal.SIGSTOP)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Until the last of those who apply it lets go."""
        if not self._hands:
            self._holding.enter_context(self._held())
        self._hands += 1
        try:
            yield
        finally:
            self._hands -= 1
            if not self._hands:
                self._holding.close()

    @contextmanager
    def _held(self) -> Iterator[None]:
        clock = asyncio.get_running_loop().time
        start = clock()
        self._released.clear()
        self._signal(signal.SIGSTOP)
        for timeout in self._pending():
            self._timeouts[timeout] = (timeout.when() or 0) - clock()
            timeout.reschedule(None)
        try:
            yield
        finally:
            for timeout in self._pending():
                timeout.reschedule(clock() + self._timeouts[timeout])
            self._signal(signal.SIGCONT)
            for lost in self._processes.values():
                lost(clock() - start)
            self._released.set()

    async def resumed(self) -> None:
        await self._released.wait()

    @asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[None]:
        """Counts only the time in which a background process could run."""
        async with asyncio.timeout(seconds if self._released.is_set() else None) as timeout:
            self._timeouts[timeout] = seconds
            try:
                yield
            finally:
                del self._timeouts[timeout]

    def _pending(self) -> list[asyncio.Timeout]:
        return [timeout for timeout in self._timeouts if not timeout.expired()]

    def _signal(self, number: int) -> None:
        self._processes = {p: lost for p, lost in self._processes.items() if p.returncode is None}
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.send_signal(number)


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
