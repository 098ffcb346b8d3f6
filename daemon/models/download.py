"""Finds model files on disk, or downloads and converts them the first time."""

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import platformdirs
import structlog
from filelock import FileLock
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download

from habitd.daemon.models.gguf.convert import check, convert
from habitd.daemon.models.gguf.families import Family
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError
from habitd.store.folder import sync

log = structlog.get_logger()

CONVERTER = 1
"""A version to raise when the converter's output changes. Adapters are tied to the GGUF's hash."""
_SOURCES = (".json", ".jinja", ".safetensors")
_WEIGHTS = "model*.safetensors"
_DESCRIPTION, _EXTRAS = (
    ("config.json", "tokenizer.json", "tokenizer_config.json"),
    ("*.json", "*.jinja"),
)


def fetch(name: str, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """The folder that holds the files. Once they are here, the network is never touched."""
    folder = local(name, patterns := [*needed, *optional])
    if not folder or _missing(folder, needed):
        folder = from_hub(name, patterns)
    if missing := _missing(folder, needed):
        raise HabitError(f"the model {name} has no {missing[0]}")
    return folder


def local(name: str, patterns: Sequence[str]) -> Path | None:
    """The model's folder, unless it is not here or is known to lack some of these files."""
    if Path(name).is_absolute():
        return Path(name)
    with suppress(OSError, ValueError):
        return Path(snapshot_download(name, allow_patterns=[*patterns], local_files_only=True))
    return None


def from_hub(name: str, patterns: Sequence[str]) -> Path:
    """The model's folder, after a download of the files that match, unless it is a local one."""
    if not Path(name).is_absolute():
        log.info("downloading", model=name)
        try:
            return Path(snapshot_download(name, allow_patterns=[*patterns]))
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            reason = str(error).strip().partition("\n")[0]
            message = f"{name} is not a folder, and cannot be downloaded: {reason}"
            raise HabitError(message) from None
    return Path(name)


def _missing(folder: Path, patterns: Sequence[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(folder.glob(pattern))]


def weights(base: str) -> Path:
    """The base model's folder. One that habitd cannot train is refused by its config alone."""
    if not _has_weights(base):
        Family.of(fetch(base, ("config.json",)))
    return fetch(base, (*_DESCRIPTION, _WEIGHTS), optional=_EXTRAS)


def _has_weights(base: str) -> bool:
    folder = local(base, (_WEIGHTS,))
    return bool(folder and not _missing(folder, (_WEIGHTS,)))


def shapes(folder: Path) -> dict[str, tuple[int, ...]]:
    """The shape of each of the model's tensors, by its name."""
    shards = (SafetensorsLocal(shard) for shard in folder.glob(_WEIGHTS))
    return {name: tuple(one.shape) for shard in shards for name, one in shard.tensors.items()}


def parameters(folder: Path) -> int:
    return sum(map(math.prod, shapes(folder).values()))


def digest(folder: Path) -> str:
    """A hash of the weights, which is the same on any machine."""
    shards = sorted(folder.glob(_WEIGHTS))
    return hashlib.sha256(" ".join(map(sha256, shards)).encode()).hexdigest()


def quantized(base: str) -> Path:
    """The base model at Q8_0. It is converted once, into the user's cache folder.

    One that cannot be converted is refused before its weights are downloaded.
    """
    if not _has_weights(base):
        Family.of(fetch(base, ("config.json",)))
        check(from_hub(base, (*_DESCRIPTION, "*.jinja")))
    folder = weights(base)
    return converted(cache_path(base, folder, "q8_0.gguf"), partial(convert, folder))


def cache_path(name: str, folder: Path, kind: str) -> Path:
    """Where a conversion of the model's files, as they are now, is kept."""
    files = sorted(path for path in folder.iterdir() if path.suffix in _SOURCES)
    facts = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    stamp = hashlib.sha256(repr((CONVERTER, facts)).encode()).hexdigest()[:12]
    return platformdirs.user_cache_path("habitd") / f"{Path(name).name}-{stamp}-{kind}"


def converted(target: Path, write: Callable[[Path], object]) -> Path:
    """Has `write` make the file or folder, unless it is there. It appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name("convert.lock")):
        if not target.exists():
            log.info("converting the model", to=str(target))
            write(draft := target.with_name(f"{target.name}.part"))
            for path in (*draft.rglob("*"), draft):
                sync(path)
            draft.replace(target)
    return target
