"""Runs the cells that have no result yet, and puts each on the scoreboard as it ends."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from filelock import FileLock, Timeout

from common.harness import cpu
from habitd.daemon.config.schema import Model
from scoreboard import contestants, results
from scoreboard.cells import Cell
from scoreboard.grading import grade


def cores() -> int:
    return Model().cores


def run(cells: Sequence[Cell], board: Path, out: Path, gate_minutes: float) -> list[Cell]:
    """Returns those that failed. A cell that another process is running is left to it."""
    failed = []
    for cell in cells:
        try:
            _settle(cell, board, out, gate_minutes)
        except Timeout:
            print(f"== {cell.name} is running elsewhere", file=sys.stderr)
        except (subprocess.CalledProcessError, SystemExit) as error:
            print(f"== {cell.name} failed: {error}", file=sys.stderr)
            failed.append(cell)
    return failed


def _settle(cell: Cell, board: Path, out: Path, gate_minutes: float) -> None:
    """The answers, which quote the data, stay under `out`. From there they are graded anew."""
    key = (
        results.conditions(cell, cores()),
        code := contestants.code(cell.contestant, gate_minutes),
    )
    folder = out / "few" / f"{cell.name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock", timeout=0):
        if not (saved := folder / "answers.json").exists():
            if key in [(one.conditions, one.code) for one in results.read(board)]:
                return
            print(f"== {cell.name}", file=sys.stderr)
            (draft := folder / "draft").write_text(json.dumps(_measure(cell, folder, gate_minutes)))
            draft.replace(saved)
        measured = json.loads(saved.read_text())
        scores = grade(cell.stream, measured.pop("outputs"))
        given = {"cell": cell.name, "data": cell.data, "minutes": cell.minutes, "cores": cores()}
        results.put(board, results.Result(**given, **measured, code=code, scores=scores))


def _measure(cell: Cell, folder: Path, gate_minutes: float) -> dict[str, Any]:
    commit, before = contestants.commit(), os.times()
    answers = contestants.answers(cell, folder, gate_minutes)
    return {
        "outputs": answers.outputs,
        "commit": commit,
        "cpu": cpu(),
        "seconds": round(answers.seconds, 1),
        "cpu_seconds": round(sum(os.times()[:4]) - sum(before[:4])),
        "p50_ms": round(median(answers.ms), 1),
        "details": answers.details,
    }
