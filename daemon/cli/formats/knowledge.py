"""The JSON files of `habitd knowledge export` and `import`."""

import json
from pathlib import Path
from typing import Any

from habitd.daemon.cli.formats.private import private
from habitd.daemon.text import read_json
from habitd.store.errors import HabitError, TooLarge

FORMAT, VERSION = "habitd-knowledge", 1
MOST_BYTES = 32_000_000


def write(path: Path, notes: list[dict[str, Any]]) -> int:
    document = {"format": FORMAT, "version": VERSION, "notes": notes}
    text = json.dumps(document, ensure_ascii=False, indent=1) + "\n"
    private(path).write_text(text, encoding="utf-8")
    return len(notes)


def read(path: Path) -> list[Any]:
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise TooLarge(f"{path} is larger than the limit of {MOST_BYTES} bytes")
    match read_json(path):
        case {"format": str(format), "version": int(version), "notes": [*notes]} if (
            format == FORMAT
        ):
            if version > VERSION:
                raise HabitError(f"{path} has version {version}, newer than {VERSION}: upgrade")
            return notes
        case _:
            raise HabitError(f"{path} is no knowledge file: `habitd knowledge export` writes them")
