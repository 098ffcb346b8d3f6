"""The data folder: where each thing lives, and the lock that admits one writer."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from habitd.store.errors import HabitError, InUse

LOW_SPACE = 200_000_000  # bytes: room for an adapter, its checkpoint and the log's growth


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.log = root / "log.sqlite"
        self.head = root / "log.head"
        self.vectors = root / "vectors"
        self.prefixes = root / "prefixes"
        self.adapters = root / "adapters"
        self.toolboxes = root / "toolboxes"
        self.jobs = root / "jobs"
        self.sandboxes = root / "sandboxes"
        self.tombstones = root / "erased"
        self.scratch = root / "scratch"
        self.transit = root / "transit"
        self.attempts = root / "attempts"
        self.address = root / "daemon.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.root / "lock", timeout=0.2)  # longer than `in_use` holds the lock
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InUse(
                f"another habitd process is using {self.root}: stop it, or choose another data_dir"
            ) from None
        except OSError as error:
            raise HabitError(f"cannot open the data folder {self.root}: {error.strerror}") from None
        try:
            self.address.unlink(missing_ok=True)  # left by a daemon that was killed
            yield
        finally:
            lock.release()

    def read_log(self) -> sqlite3.Connection:
        """Opens the log for reading, even where SQLite cannot make its two files beside it."""
        has_wal, has_index = (Path(f"{self.log}-{end}").exists() for end in ("wal", "shm"))
        if os.access(self.root, os.W_OK) or (has_wal and has_index):
            return read_only(self.log)
        # No writer has the log open, so the write-ahead file can be indexed in memory, unlocked.
        how = "vfs=unix-none" if has_wal else "immutable=1"
        db = sqlite3.connect(f"{self.log.resolve().as_uri()}?mode=ro&{how}", uri=True)
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        return db

    def make_private(self) -> None:
        """Sets mode 700. Refuses another user's folder, as new files would lock that user out."""
        if self.log.exists() and self.log.stat().st_uid != os.geteuid():
            owner: object = self.log.stat().st_uid
            with suppress(KeyError):
                owner = self.log.owner()
            raise HabitError(f"{self.root} belongs to the user {owner}: run habitd as that user")
        if self.root.stat().st_mode & 0o077:
            with suppress(PermissionError):  # as on a mount without modes; `doctor` says so
                self.root.chmod(0o700)

    def check_outside(self, copy: Path) -> None:
        if copy.resolve().is_relative_to(self.root.resolve()):
            raise HabitError(f"{copy} lies in the data folder, where no erasure would reach it")

    def shortage(self) -> str | None:
        if (free := shutil.disk_usage(self.root).free) >= LOW_SPACE:
            return None
        return f"the disk of {self.root} is nearly full: {free // 10**6} MB are free"

    def in_use(self) -> bool:
        try:
            with self.locked():
                return False
        except InUse:
            return True


def sync(*paths: Path) -> None:
    """Forces files or directory entries to disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_only(path: Path, timeout: float = 5) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, timeout=timeout)
