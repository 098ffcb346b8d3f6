"""The scoreboard's file: each cell's latest result, one to a line, with no text of the data."""

import fcntl
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel, JsonValue, field_serializer, field_validator

from scoreboard.cells import Cell


class Result(BaseModel):
    cell: str
    data: str  # a hash of the stream's files
    minutes: float
    cores: int
    code: str  # a hash of the contestant's own code
    commit: str
    cpu: str
    seconds: float  # of learning, by the clock
    cpu_seconds: float  # of the whole cell
    p50_ms: float
    details: dict[str, JsonValue]
    scores: list[float]  # of each test row; written as a string if all are 0 or 1

    @property
    def score(self) -> float:
        return fmean(self.scores)

    @property
    def overran(self) -> bool:
        return self.seconds > 60 * self.minutes

    @property
    def conditions(self) -> tuple[str, str, int, float, int]:
        """A result replaces only one that has the same, so a short trial leaves the others."""
        return (self.cell, self.data, len(self.scores), self.minutes, self.cores)

    @field_validator("scores", mode="before")
    @classmethod
    def _unpack(cls, scores: Sequence[object]) -> list[object]:
        return [*scores]

    @field_serializer("scores")
    def _pack(self, scores: list[float]) -> str | list[float]:
        return "".join(f"{one:.0f}" for one in scores) if {*scores} <= {0, 1} else scores


def conditions(cell: Cell, cores: int) -> tuple[str, str, int, float, int]:
    return (cell.name, cell.data, cell.test_rows, cell.minutes, cores)


def read(board: Path) -> list[Result]:
    return [Result(**one) for one in json.loads(board.read_bytes())] if board.exists() else []


def put(board: Path, result: Result) -> None:
    """Safe beside other processes that read or put."""
    board.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(board.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        latest = {one.conditions: one for one in (*read(board), result)}
        lines = ",\n".join(latest[key].model_dump_json() for key in sorted(latest))
        (draft := board.with_suffix(".part")).write_text(f"[\n{lines}\n]\n")
        draft.replace(board)
    finally:
        os.close(folder)


def matching(
    results: Sequence[Result], cells: Sequence[Cell], cores: int | None
) -> dict[str, Result]:
    """The cells' results by name, all on one number of cores: that given, or the commonest."""
    by_name = {cell.name: cell for cell in cells}
    known = (one for one in results if one.cell in by_name)
    fitting = [one for one in known if one.conditions == conditions(by_name[one.cell], one.cores)]
    counts = Counter(one.cores for one in fitting)
    cores = cores or max(counts, key=counts.__getitem__, default=None)
    return {one.cell: one for one in fitting if one.cores == cores}
