"""Child processes that speak JSON lines: the policy worker and the trainer."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress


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


async def end(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


def private_stdout() -> Callable[[str], None]:
    """In the child: a way to send lines that no library's printing can disturb."""
    channel = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return lambda line: print(line, file=channel, flush=True)
