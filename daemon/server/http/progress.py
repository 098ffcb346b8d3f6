"""A chat request under way, and its answer's text so far."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine

from habitd.daemon.server.http.chat import ChatResult

Work = Callable[[Callable[[str, str], None]], Coroutine[None, None, ChatResult]]
"""Answers a request, and calls its argument with the task's id and the text so far."""


class Progress:
    """The work runs to its end whether anyone reads or not, so a lost client loses nothing."""

    def __init__(self, work: Work) -> None:
        self.id = self.text = ""
        self._changed = asyncio.Event()
        self._work = asyncio.create_task(work(self._hear))
        self._work.add_done_callback(lambda _: self._changed.set())

    async def began(self) -> bool:
        """Waits for the first text. False if the result, or an error, is there first."""
        await self._changed.wait()
        return not self._work.done()

    async def texts(self) -> AsyncIterator[str]:
        """The text each time that it has grown, until the result. A slow reader skips some."""
        while not self._work.done():
            self._changed.clear()
            yield self.text
            await self._changed.wait()

    def result(self) -> ChatResult:
        return self._work.result()

    async def ended(self) -> None:
        await asyncio.gather(self._work, return_exceptions=True)

    def _hear(self, id: str, text: str) -> None:
        self.id, self.text = id, text
        self._changed.set()
