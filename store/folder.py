"""The data folder: where each thing lives, and the lock that admits one writer."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from habitd.store.errors import Conflict, HabitError


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.log = root / "log.sqlite"
        self.head = root / "log.head"
        self.vectors = root / "vectors"
        self.adapters = root / "adapters"
        self.toolboxes = root / "toolboxes"
        self.jobs = root / "jobs"
        self.sandboxes = root / "sandboxes"
        self.address = root / "daemon.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.root / "lock", timeout=0.2)  # outwaits a mere `in_use`
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise Conflict(f"another habitd process is using {self.root}") from None
        except OSError as error:
            raise HabitError(f"cannot open the data folder {self.root}: {error.strerror}") from None
        try:
            self.address.unlink(missing_ok=True)  # left by a daemon that was killed
            yield
        finally:
            lock.release()

    def in_use(self) -> bool:
        try:
            with self.locked():
                return False
        except Conflict:
            return True


def sync(*paths: Path) -> None:
    """Force files or directory entries to disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
