"""The hash chain, and the copy of its head that is kept outside the database."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Head:
    seq: int = 0
    hash: str = ""


def payload_digest(salt: bytes, body: bytes) -> str:
    return hashlib.sha256(salt + body).hexdigest()


def extend(head: Head, at: float, kind: str, version: int, agent: str, digest: str) -> Head:
    seq = head.seq + 1
    envelope = json.dumps([head.hash, seq, at, kind, version, agent, digest])
    return Head(seq, hashlib.sha256(envelope.encode()).hexdigest())


def record_head(path: Path, head: Head) -> None:
    """Writes the head to a file, since a truncated chain would still verify by itself.

    The file is not synced, so it may lag behind the log, but is never ahead.
    """
    draft = path.with_suffix(".new")
    draft.write_text(f"{head.seq} {head.hash}\n")
    draft.replace(path)


def recorded_head(path: Path) -> Head:
    try:
        seq, digest = path.read_text().split()
        return Head(int(seq), digest)
    except (FileNotFoundError, ValueError):
        return Head()
