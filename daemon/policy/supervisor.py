"""Keeps the policy's process alive."""

import asyncio
import json
from pathlib import Path
from typing import Any, Protocol

import structlog

from habitd.daemon import child
from habitd.daemon.agent.policy import Generation, Policy, Request
from habitd.store.errors import HabitError, Unavailable

log = structlog.get_logger()

START_SECONDS = 600


class Supervised(Policy, Protocol):
    problem: str | None


class Supervisor:
    """Each request names its adapter, so a swap or a restart has no state to get wrong."""

    def __init__(self, gguf: Path, context: int, threads: int, timeout: float) -> None:
        self.problem: str | None = None
        self.process: asyncio.subprocess.Process | None = None
        self._arguments, self._timeout = (gguf, context, threads), timeout
        self._turn = asyncio.Lock()

    async def generate(self, request: Request) -> Generation:
        """A crash or a hang costs one retry in a new process."""
        async with self._turn:
            for _ in range(2):
                try:
                    reply = await self._exchange(request)
                except (TimeoutError, ConnectionError) as error:
                    late = f"gave no answer within model.timeout ({self._timeout:g} s)"
                    cause = late if isinstance(error, TimeoutError) else "crashed"
                    self.problem = f"the model's process {cause}"
                    log.warning("restarting the model's process", cause=cause)
                else:
                    self.problem = None
                    return Generation.model_validate(reply)
        raise HabitError(f"{self.problem}, twice")  # so the request is to blame

    async def close(self) -> None:
        process, self.process = self.process, None
        if process:
            await child.end(process)

    async def _start(self) -> None:
        try:
            self.process = await child.spawn("habitd.daemon.policy.worker", *self._arguments)
            self.problem = (await self._receive(START_SECONDS)).get("error")
        except OSError as error:
            self.problem = f"the model's process did not start: {str(error) or 'see the log'}"
        if self.problem:
            raise Unavailable(self.problem)

    async def _exchange(self, request: Request) -> Any:
        try:
            if not self.process:
                await self._start()
            assert self.process and self.process.stdin
            self.process.stdin.write(request.model_dump_json().encode() + b"\n")
            reply = await self._receive(self._timeout)
        except BaseException:  # cancellation too: its late reply would go to the next request
            await self.close()
            raise
        if "error" in reply:
            raise HabitError(reply["error"])
        return reply

    async def _receive(self, seconds: float) -> Any:
        assert self.process and self.process.stdout
        async with asyncio.timeout(seconds):
            line = await self.process.stdout.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError
        return json.loads(line)
