"""Passwords, tokens and keys. Each has a file of its own, so that the config holds none."""

import os
from pathlib import Path

from habitd.daemon.text import decode
from habitd.store.errors import HabitError

MOST_BYTES = 16_384


def locate(path: Path, key: str) -> Path:
    """The path, or systemd's copy (named by the config key) if only root may read the file."""
    if folder := os.environ.get("CREDENTIALS_DIRECTORY"):
        try:
            path.open("rb").close()
        except OSError as error:  # a deleted secret must not live on as a copy
            if isinstance(error, PermissionError) and Path(folder, key).exists():
                return Path(folder, key)
    return path


def read(path: Path, key: str) -> str:
    """Reads a secret of one line, without the space around it."""
    try:
        with locate(path, key).open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
        secret = decode(raw).strip()
    except OSError as error:
        raise HabitError(f"cannot read {key} {path}: {error.strerror}") from None
    except ValueError:
        secret = ""
    if not (secret and secret.isprintable()) or len(raw) > MOST_BYTES:
        raise HabitError(f"{key} {path} must hold the secret on one line, and nothing else")
    return secret


def read_token(path: Path, key: str) -> str:
    """Reads a secret that must fit in an HTTP header."""
    if not (token := read(path, key)).isascii() or " " in token:
        raise HabitError(f"{key} {path} must hold the key, in ASCII, and nothing else")
    return token
