"""Examples from a JSON Lines file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from habitd.daemon.agent.text import decode
from habitd.daemon.payloads import ExampleIn, json_of, parse
from habitd.store.errors import HabitError


@dataclass(frozen=True)
class Rows:
    """Both by line number."""

    good: dict[int, dict[str, Any]]
    bad: dict[int, str]


def read(path: Path, limit: int | None = None) -> Rows:
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise HabitError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise HabitError(f"{path} is not UTF-8 text: {error}") from None
    if text.lstrip().startswith("["):
        raise HabitError(f"{path} is a JSON array, but must be JSON Lines: one object on each line")
    # Not splitlines(): JSON strings may hold U+2028 and its kin. Joined files have a BOM within.
    lines = (line.lstrip("\ufeff") for line in re.split(r"\r\n?|\n", text))
    filled = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    if not filled:
        raise HabitError(f"{path} has no rows")
    if not any(line.lstrip().startswith("{") for _, line in filled):
        raise HabitError(
            f'{path} must be JSON Lines: {{"input": ..., "expected": ...}} on each line'
        )
    rows = Rows({}, {})
    for number, line in filled[:limit]:
        try:
            rows.good[number] = parse(ExampleIn, json_of(line)).model_dump()
        except HabitError as error:
            rows.bad[number] = str(error)
    return rows
