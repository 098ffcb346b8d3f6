"""Finds model files on disk, or downloads and converts them the first time."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs
import structlog
from filelock import FileLock
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download

from habitd.daemon.models.gguf.convert import convert
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError
from habitd.store.folder import sync

log = structlog.get_logger()

CONVERTER = 1
"""A version to raise when the converter's output changes. Adapters are tied to the GGUF's hash."""
_SOURCES = (".json", ".jinja", ".safetensors")


def fetch(name: str, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """The folder that holds the files. Once they are here, the network is never touched."""
    if Path(name).is_absolute():
        folder = Path(name)
    else:
        patterns = [*needed, *optional]
        with suppress(OSError, ValueError):
            folder = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
            if not _missing(folder, needed):
                return folder
        log.info("downloading", model=name)
        try:
            folder = Path(snapshot_download(name, allow_patterns=patterns))
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            reason = str(error).strip().partition("\n")[0]
            message = f"{name} is not a folder, and cannot be downloaded: {reason}"
            raise HabitError(message) from None
    if missing := _missing(folder, needed):
        raise HabitError(f"the model {name} has no {missing[0]}")
    return folder


def _missing(folder: Path, patterns: Sequence[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(folder.glob(pattern))]


def weights(base: str) -> Path:
    needed = ("config.json", "tokenizer.json", "tokenizer_config.json", "model*.safetensors")
    return fetch(base, needed, optional=("*.json", "*.jinja"))


def parameters(folder: Path) -> int:
    shards = (SafetensorsLocal(shard) for shard in folder.glob("model*.safetensors"))
    return sum(math.prod(tensor.shape) for shard in shards for tensor in shard.tensors.values())


def digest(folder: Path) -> str:
    """A hash of the weights, which is the same on any machine."""
    shards = sorted(folder.glob("model*.safetensors"))
    return hashlib.sha256(" ".join(map(sha256, shards)).encode()).hexdigest()


def quantized(base: str) -> Path:
    """The base model at Q8_0. It is converted once, into the user's cache folder."""
    folder = weights(base)
    files = sorted(path for path in folder.iterdir() if path.suffix in _SOURCES)
    facts = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    stamp = hashlib.sha256(repr((CONVERTER, facts)).encode()).hexdigest()[:12]
    cache = platformdirs.user_cache_path("habitd", ensure_exists=True)
    target = cache / f"{Path(base).name}-{stamp}-q8_0.gguf"
    with FileLock(cache / "convert.lock"):
        if not target.exists():
            log.info("converting the model", base=base, to=str(target))
            draft = target.with_suffix(".part")
            convert(folder, draft)
            sync(draft)
            draft.replace(target)
    return target
