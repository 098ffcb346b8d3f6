"""Whose turn it is at the model."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from habitd.daemon.agent.policy import Generation, Policy, Request


class Background:
    """The policy as background work sees it: each request waits until no task is live.

    So a live task waits for one background answer at most.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._turn = asyncio.Lock()
        self._quiet = asyncio.Event()
        self._quiet.set()

    @contextmanager
    def held_back(self) -> Iterator[None]:
        self._quiet.clear()
        try:
            yield
        finally:
            self._quiet.set()

    async def generate(self, request: Request) -> Generation:
        async with self._turn:
            await self._quiet.wait()
            return await self._policy.generate(request)
