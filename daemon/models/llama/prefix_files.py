"""Snapshots on disk. They are only a cache: one that cannot be written or read is done without.

A file has a checksum of its owner and all that follows, the number of tokens, those, and the state.
"""

import hashlib
import os
import shutil
import time
from array import array
from contextlib import suppress
from pathlib import Path

import llama_cpp as llama

from habitd.daemon.models.base import Tokens
from habitd.daemon.models.llama.context import Snapshot
from habitd.store.folder import LOW_SPACE

MOST_FILES, MOST_BYTES = 16, 2**30
_CHECKSUM, _NUMBER = 32, array("I").itemsize  # bytes


class PrefixFiles:
    """Has one writer. Anyone may delete the folder at any time."""

    def __init__(self, folder: Path, model: str) -> None:
        """`model` is a digest of the weights."""
        self._folder, self._model = folder, model

    def prefixes(self, owner: object) -> list[Tokens]:
        """The tokens of the owner's files, which are not checked yet."""
        found = []
        for path in self._folder.glob(f"{self._name(owner)}-*"):
            with suppress(OSError, EOFError, ValueError), path.open("rb") as file:
                file.seek(_CHECKSUM)
                (numbers := array("I")).fromfile(file, 1)
                numbers.fromfile(file, min(numbers[0], path.stat().st_size // _NUMBER))
                if path == self._path(owner, tokens := tuple(numbers[1:])):
                    found.append(tokens)
                    continue
            _delete(path)
        return found

    def load(self, owner: object, tokens: Tokens) -> Snapshot | None:
        """None if the file is damaged, which is then deleted."""
        path, head = self._path(owner, tokens), _head(tokens)
        with suppress(OSError), path.open("rb") as file:
            checksum, start = file.read(_CHECKSUM), file.read(len(head))
            file.readinto(state := bytearray(max(path.stat().st_size - file.tell(), 0)))
            if (checksum, start) == (self._checksum(owner, head, state), head):
                return Snapshot(tokens, state)
        _delete(path)
        return None

    def touch(self, owner: object, tokens: Tokens) -> bool:
        """Marks the file as used. Returns whether there is one."""
        now = time.time_ns()  # the kernel's own stamps are too coarse to order two uses
        with suppress(OSError):
            os.utime(self._path(owner, tokens), ns=(now, now))
            return True
        return False

    def save(self, owner: object, snapshot: Snapshot) -> None:
        """Deletes the least recently used to make room, and leaves the log its free space."""
        head, state = _head(snapshot.tokens), snapshot.state
        size, partial = _CHECKSUM + len(head) + len(state), self._folder / "partial"
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            _delete(partial)
            if size > min(MOST_BYTES, shutil.disk_usage(self._folder).free - 2 * LOW_SPACE):
                return
            self._make_room(size)
            partial.touch(mode=0o600, exist_ok=False)
            with partial.open("r+b") as file:
                file.writelines((self._checksum(owner, head, state), head, state))
            partial.replace(self._path(owner, snapshot.tokens))
            self.touch(owner, snapshot.tokens)
        _delete(partial)

    def _make_room(self, size: int) -> None:
        newest_first = sorted(self._folder.iterdir(), key=lambda one: -one.stat().st_mtime_ns)
        for count, path in enumerate(newest_first, 2):
            if (size := size + path.stat().st_size) > MOST_BYTES or count > MOST_FILES:
                _delete(path)

    def _name(self, owner: object) -> str:
        """The state's layout may differ between releases of llama.cpp."""
        return _digest(repr((llama.__version__, self._model, owner)).encode())

    def _path(self, owner: object, tokens: Tokens) -> Path:
        return self._folder / f"{self._name(owner)}-{_digest(_head(tokens))}"

    def _checksum(self, owner: object, head: bytes, state: bytearray) -> bytes:
        checksum = hashlib.sha256(self._name(owner).encode() + head)
        checksum.update(state)
        return checksum.digest()


def _head(tokens: Tokens) -> bytes:
    return array("I", (len(tokens), *tokens)).tobytes()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _delete(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
