"""Gets a cell's answers: habitd's through its commands, and a peer's from a process of its own."""

import ast
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import habitd
from baselines.workload import Answers
from common import processes
from common.harness import BENCH, habitd_code
from scoreboard.cells import OURS, Cell, encoder_peer

PEER_MODULES = {
    "setfit": ("setfit", "encoders", "clock"),
    "tagger": ("tagger", "encoders", "clock", "spans"),
    "trl": ("trl", "clock"),
    "examples": ("examples", "encoders"),
    "lookup": ("lookup", "encoders"),
}
NEED_LIBRARIES = ("setfit", "trl")
SOURCE = Path(habitd.__file__).parent


def answers(cell: Cell, folder: Path, gate_minutes: float) -> Answers:
    return _ours(cell, folder, gate_minutes) if cell.contestant == OURS else _peer(cell)


def code(contestant: str, gate_minutes: float) -> str:
    """A hash of what shapes its answers. A peer's leaves out comments, docstrings and layout."""
    if contestant == OURS:
        parts = [str(gate_minutes), *(path.read_text() for path in habitd_code())]
    else:
        parts = [_bare(BENCH / "baselines" / f"{name}.py") for name in PEER_MODULES[contestant]]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:12]


def commit() -> str:
    """That of habitd's checkout, with a `+` if its source has changed since."""

    def git(*arguments: str) -> str:
        done = subprocess.run(["git", "-C", SOURCE, *arguments], capture_output=True, check=False)
        return done.stdout.decode().strip()

    changed = git("status", "--porcelain", "--", ":/daemon", ":/store", ":/trainer", ":/src")
    return git("rev-parse", "--short", "HEAD") + "+" * bool(changed)


def _ours(cell: Cell, folder: Path, gate_minutes: float) -> Answers:
    stream, data, saved = cell.stream, folder / "data", folder / "eval.jsonl"
    shutil.rmtree(data, ignore_errors=True)  # an interrupted cycle must not count twice
    start = time.monotonic()
    stream.habitd(data, "import", stream.folder / "train.jsonl", "--limit", cell.examples)
    imported = time.monotonic()
    quick = ["--quick"] if encoder_peer(stream) else []  # minutes are too few for an adapter too
    cycle = stream.habitd(data, "train", *quick, "--minutes", cell.minutes - gate_minutes)
    seconds = time.monotonic() - imported
    (folder / "train.json").write_text(json.dumps(cycle))
    tests = (stream.folder / "test.jsonl", "--limit", cell.test_rows)
    report = stream.habitd(data, "eval", *tests, "--arms", "served", "--save", saved)
    scores = {one["line"]: one for one in map(json.loads, saved.read_text().splitlines())}
    routes = Counter(one["route"] for one in scores.values()) + Counter(refused=report["rejected"])
    return Answers(
        outputs=[scores.get(line + 1, {}).get("output") for line in range(cell.test_rows)],
        ms=[one["ms"] for one in scores.values() if one["ms"] is not None],
        seconds=seconds,
        details={
            "import_seconds": round(imported - start),
            "gate_minutes": gate_minutes,
            "promoted": (cycle["encoder"] if quick else cycle)["promoted"],
            "routes": {name: round(n / cell.test_rows, 3) for name, n in routes.most_common()},
        },
    )


def _peer(cell: Cell) -> Answers:
    python = processes.peers_python() if cell.contestant in NEED_LIBRARIES else sys.executable
    job = (cell.contestant, cell.stream.folder, cell.examples, cell.test_rows, cell.minutes)
    path = os.pathsep.join(map(str, (BENCH, SOURCE.parent)))
    environment = {"PYTHONPATH": path, "TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    return Answers(**processes.json_from(python, "-P", "-m", "baselines", *job, **environment))


def _bare(module: Path) -> str:
    tree = ast.parse(module.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant("")
    return ast.unparse(tree)
