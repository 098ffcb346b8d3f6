"""Finding the model's files: on disk, or on the hub the first time."""

import hashlib
import math
from pathlib import Path

import platformdirs
import structlog
from filelock import FileLock
from gguf.utility import SafetensorsLocal

from habitd.daemon.hub import fetch
from habitd.daemon.policy.convert import convert
from habitd.store.adapters import sha256
from habitd.store.folder import sync

log = structlog.get_logger()

CONVERTER = 1
"""Raise it when the converter's output changes. Adapters are tied to the GGUF's hash."""


def weights(base: str) -> Path:
    needed = ("config.json", "tokenizer.json", "tokenizer_config.json", "model*.safetensors")
    return fetch(base, needed, optional=("*.json", "*.jinja"))


def parameters(folder: Path) -> int:
    shards = (SafetensorsLocal(shard) for shard in folder.glob("model*.safetensors"))
    return sum(math.prod(tensor.shape) for shard in shards for tensor in shard.tensors.values())


def digest(folder: Path) -> str:
    """The same for the same weights on any machine."""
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


_SOURCES = (".json", ".jinja", ".safetensors")
