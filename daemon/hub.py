"""Model files from a folder or the Hugging Face hub."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import structlog
from huggingface_hub import snapshot_download

from habitd.store.errors import HabitError

log = structlog.get_logger()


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
            raise HabitError(
                f"{name} is not a folder, and cannot be downloaded: {reason}"
            ) from None
    if missing := _missing(folder, needed):
        raise HabitError(f"the model {name} has no {missing[0]}")
    return folder


def _missing(folder: Path, patterns: Sequence[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(folder.glob(pattern))]
