"""Adapters and encoders: their records, and their files."""

import hashlib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from habitd.store.events import Judged, Part, Trained
from habitd.store.folder import Folder, sync

SERVED = "adapter.gguf"
WEIGHTS = "adapter_model.safetensors"
SETTINGS = "adapter_config.json"
RETRIEVER = "retriever.safetensors"  # only beside an adapter of 0.1.0
ENCODER = "encoder.onnx"
FILES = (SERVED, WEIGHTS, SETTINGS, RETRIEVER, ENCODER)
PARTS: dict[Part, tuple[str, ...]] = {"adapter": (SERVED, WEIGHTS, SETTINGS), "encoder": (ENCODER,)}
"""Each part's files. The first is served."""


@dataclass(frozen=True)
class Adapter:
    at: float
    state: str
    trained: Trained
    verdict: Judged | None

    @property
    def id(self) -> str:
        return self.trained.adapter


def home(folder: Folder, agent: str, adapter: str) -> Path:
    """The adapter's PEFT folder, which also holds the GGUF that is served."""
    return folder.adapters / agent / adapter


def install(folder: Folder, agent: str, adapter: str, source: Path, part: Part = "adapter") -> str:
    """Moves a trainer's output in, before it is logged. Returns the served file's SHA-256."""
    target = home(folder, agent, adapter)
    shutil.rmtree(target, ignore_errors=True)  # left by a crash, and never named by the log
    target.mkdir(parents=True)
    moved = [(source / name).replace(target / name) for name in PARTS[part]]
    sync(*moved, target, target.parent, folder.adapters, folder.root)
    return sha256(moved[0])


def move(folder: Folder, old: str, new: str) -> None:
    """Gives an agent's files to its new name, unless that has some."""
    if (folder.adapters / old).exists() and not (folder.adapters / new).exists():
        (folder.adapters / old).rename(folder.adapters / new)
        sync(folder.adapters)


def keep_only(folder: Folder, agent: str, logged: Iterable[Adapter]) -> None:
    """Deletes erased adapters, checkpoints, and whatever a crash left."""
    kept = {one.id for one in logged if one.state != "erased"}
    for path in [*(folder.adapters / agent).glob("*/")]:
        if path.name not in kept:
            shutil.rmtree(path)
            sync(path.parent)


def fault(
    folder: Folder, agent: str, adapter: str, expected_sha256: str, name: str = SERVED
) -> str | None:
    """Why this adapter's file cannot be served, if it cannot."""
    path = home(folder, agent, adapter) / name
    try:
        if sha256(path) == expected_sha256:
            return None
        cause = "is truncated or damaged: its SHA-256 is not the logged one"
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    return f"{'encoder' if name == ENCODER else 'adapter'} {adapter} of {agent} ({path}) {cause}"


def sha256(path: Path) -> str:
    """The file's SHA-256, cached until the file changes."""
    stat = path.stat()
    return _sha256(path, stat.st_size, stat.st_ctime_ns)


@lru_cache(maxsize=256)
def _sha256(path: Path, _size: int, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
