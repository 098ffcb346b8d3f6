"""Folders with a SKILL.md. Only that file is read, and no script beside it is ever run."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from habitd.daemon.cli.formats.private import private
from habitd.daemon.text import decode
from habitd.store.errors import Conflict, HabitError

FILE = "SKILL.md"
MOST_BYTES, LONGEST_DESCRIPTION = 256_000, 1024


def is_skill_path(path: Path) -> bool:
    return path.is_dir() or path.name.casefold() == FILE.casefold()


def find(path: Path) -> list[Path]:
    found = sorted(one for one in path.rglob("*") if one.is_file() and is_skill_path(one))
    if path.is_dir() and not found:
        raise HabitError(f"{path} is a folder, and holds no {FILE}")
    return found or [path]


def read(path: Path, encoding: str | None = None) -> dict[str, Any]:
    """Reads a SKILL.md as an entry of a knowledge file."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise HabitError(f"it is larger than the limit of {MOST_BYTES} bytes")
        raw = path.read_bytes()
        text = re.sub(r"\r\n?", "\n", raw.decode(encoding) if encoding else decode(raw))
        if not (parts := re.fullmatch(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", text, re.S | re.M)):
            raise HabitError("it must open with YAML between two lines of ---")
        front = yaml.load(parts[1], yaml.BaseLoader)  # which makes nothing but text
    except OSError as error:
        raise HabitError(f"it cannot be read: {error.strerror}") from None
    except (ValueError, LookupError, yaml.YAMLError, RecursionError) as error:
        raise HabitError(f"it is no text with YAML front matter: {error}") from None
    match front:
        case {"name": str(), "description": str(about)} if 0 < len(about) <= LONGEST_DESCRIPTION:
            body, about = parts[2].strip() or about, about.strip()
            level = "tip" if front.get("metadata") == {"level": "tip"} else "skill"
            return {"level": level, "text": body} | ({} if body == about else {"input": about})
    raise HabitError(
        f"it needs `name`, and a `description` of 1 to {LONGEST_DESCRIPTION} characters"
    )


def write(folder: Path, notes: list[dict[str, Any]]) -> int:
    """A folder for each tip and skill. A learnt tool means nothing elsewhere."""
    if folder.exists() and any(folder.iterdir()):
        raise Conflict(f"{folder} is not empty")
    advice = [note for note in notes if note["level"] != "tool"]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number, note in enumerate(advice, 1):
        ascii = unicodedata.normalize("NFKD", note["text"]).encode("ascii", "ignore").decode()
        words = "-".join(re.findall(r"[a-z0-9]+", ascii.lower())[:6])[:56].strip("-")
        name, about = f"{words or note['level']}-{number}", note.get("input") or note["text"]
        front = {
            "name": name,
            "description": about[:LONGEST_DESCRIPTION],
            "metadata": {"level": note["level"]},
        }
        head = yaml.safe_dump(front, allow_unicode=True, sort_keys=False)
        text = f"---\n{head}---\n\n{note['text']}\n"
        (folder / name).mkdir(mode=0o700)
        private(folder / name / FILE).write_text(text, encoding="utf-8")
    return len(advice)
