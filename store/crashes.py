"""Counts how often the process died during a piece of work, so that none is retried for ever."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

logger = structlog.get_logger()

MOST_CRASHES = 4


class CrashGuard:
    """Work has a file while it runs, so only a crash leaves one. Each attempt adds a byte to it.

    The names of work must hold no sender's text, since no erasure reaches them.
    """

    def __init__(self, folder: Path) -> None:
        self.alone = asyncio.Lock()  # for retrying suspects one by one, to find the one to blame
        self.problems: dict[str, str] = {}  # by the work that was given up
        self._folder = folder
        with suppress(OSError):  # as on a full disk, where work goes on unguarded
            folder.mkdir(exist_ok=True)
        self._crashes = {path.name: path.stat().st_size for path in folder.glob("*")}

    def suspects(self, work: str) -> bool:
        return work in self._crashes

    def gives_up(self, work: str, what: str) -> str | None:
        """The reason not to try again, if there is one. `what` describes the work to the owner."""
        if (crashes := self._crashes.get(work, 0)) < MOST_CRASHES:
            return None
        if work not in self.problems:
            self.problems[work] = f"habitd died {crashes} times during {what}, and gave that up"
            logger.error(self.problems[work])
        return self.problems[work]

    @contextmanager
    def attempt(self, *works: str) -> Iterator[None]:
        """Any end of the block, also by an exception, clears the work's count."""
        for work in works:
            with suppress(OSError), (self._folder / work).open("ab") as file:
                file.write(b".")
        try:
            yield
        finally:
            for work in works:
                self._crashes.pop(work, None)
                with suppress(OSError):
                    (self._folder / work).unlink()
