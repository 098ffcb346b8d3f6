"""What benchmarks share: the streams, their first cycle, and resuming."""

import argparse
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import habitd
from habitd.daemon.stats import paired_interval, wilson_interval

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Stream:
    """A folder with train.jsonl, test.jsonl, and a config.toml that declares one agent."""

    folder: Path
    agent: str

    @property
    def config(self) -> dict[str, Any]:
        return tomllib.loads((self.folder / "config.toml").read_text("utf-8"))

    @property
    def has_database(self) -> bool:
        return self._agent.get("output") == "sql" and "database" in self._agent

    @property
    def calls_tools(self) -> bool:
        return self._agent.get("output") == "tool_call"

    @property
    def has_labels(self) -> bool:
        return self._agent.get("output") == "label"

    @property
    def _agent(self) -> dict[str, Any]:
        return self.config["agents"][self.agent]

    def rows(self, split: str, most: int | None = None) -> list[dict[str, Any]]:
        lines = (self.folder / f"{split}.jsonl").read_text("utf-8").splitlines()
        return [json.loads(line) for line in lines[:most]]

    def habitd(self, data_dir: Path, command: str, *arguments: object) -> Any:
        where = ("--config", self.folder / "config.toml", "--data-dir", data_dir)
        line = (sys.executable, "-P", "-m", "habitd", *where, command, self.agent, *arguments)
        done = subprocess.run([*map(str, line), "--json"], stdout=subprocess.PIPE, check=False)
        if done.returncode:
            sys.exit(f"`habitd {command}` failed on {self.folder}")
        return json.loads(done.stdout)


def find_streams(data: Path) -> list[Stream]:
    """DATA is one stream, or a folder of them."""
    streams = []
    for folder in (data, *sorted(data.glob("*/"))):
        if (folder / "train.jsonl").exists():
            [agent] = tomllib.loads((folder / "config.toml").read_text("utf-8"))["agents"]
            streams.append(Stream(folder.absolute(), agent))
    if not streams:
        sys.exit(f"{data} holds no folder with train.jsonl, test.jsonl and config.toml")
    return streams


class Parts:
    """Finished parts of one stream's run. Other code, settings, data or CPU get another folder."""

    def __init__(self, out: Path, stream: Stream, settings: object) -> None:
        libraries = sorted(f"{one.name}=={one.version}" for one in distributions())
        digest = hashlib.sha256(repr((settings, libraries, cpu())).encode())
        for path in (*_code(), *sorted(p for p in stream.folder.iterdir() if p.is_file())):
            digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
        self.folder = out / f"{stream.agent}-{digest.hexdigest()[:12]}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = self.folder / "data"

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        path = self.folder / f"{name}.json"
        if not path.exists():
            print(f"== {self.folder.name}: {name}", file=sys.stderr)
            draft = path.with_suffix(".part")
            draft.write_text(json.dumps(work()))
            draft.replace(path)
        return json.loads(path.read_text())


def parser(
    description: str | None, *, minutes: bool = True, train_rows: bool = True, test_rows: int = 300
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="one stream's folder, or a folder of them")
    if train_rows:
        parser.add_argument("--train-rows", type=int, default=1000)
    parser.add_argument("--test-rows", type=int, default=test_rows)
    if minutes:
        parser.add_argument("--minutes", type=float, default=20.0)
    parser.add_argument("--out", type=Path, default=HERE / "results")
    parser.add_argument("--json", action="store_true", help="print one object of named figures")
    return parser


def parts_of(stream: Stream, options: argparse.Namespace) -> Parts:
    return Parts(options.out.absolute(), stream, (options.train_rows, options.minutes))


def first_cycle(stream: Stream, parts: Parts, options: argparse.Namespace) -> Any:
    """Imports and trains, into `parts.data`. Benchmarks with the same settings share that."""

    def learn() -> Any:
        shutil.rmtree(parts.data, ignore_errors=True)  # an interrupted cycle must not count twice
        rows = (stream.folder / "train.jsonl", "--limit", options.train_rows)
        start, imported = time.monotonic(), stream.habitd(parts.data, "import", *rows)
        verdict = stream.habitd(parts.data, "train", "--minutes", options.minutes)
        return imported | verdict | {"seconds": time.monotonic() - start}

    return parts.once("cycle", learn)


def scored(stream: Stream, parts: Parts, arm: str, count: int) -> tuple[Any, list[Any]]:
    """`habitd eval` of `parts.data` on the first test rows: its report, and each row's score."""
    saved = parts.folder / f"{arm}-{count}.jsonl"
    rows = (stream.folder / "test.jsonl", "--limit", count, "--arms", arm, "--save", saved)
    report = parts.once(f"{arm}-{count}", lambda: stream.habitd(parts.data, "eval", *rows))
    return report, [json.loads(line) for line in saved.read_text().splitlines()]


def share(name: str, right: list[bool]) -> dict[str, float]:
    low, high = wilson_interval(sum(right), len(right))
    return {name: sum(right) / len(right), f"{name}_low": low, f"{name}_high": high}


def gain(name: str, ours: list[bool], theirs: list[bool]) -> dict[str, float]:
    fixed = sum(a > b for a, b in zip(ours, theirs, strict=True))
    broke = sum(a < b for a, b in zip(ours, theirs, strict=True))
    low, high = paired_interval(fixed, broke, len(ours))
    return {name: (fixed - broke) / len(ours), f"{name}_low": low, f"{name}_high": high}


def print_tables(measured: dict[str, dict[str, float]]) -> None:
    print(f"{cpu()}. Intervals are 95%, and paired.")
    for agent, figures in measured.items():
        _print_table(agent, figures)


def _print_table(agent: str, figures: dict[str, float]) -> None:
    print(f"\n| `{agent}` | Figure |\n|---|---|")
    for name, value in figures.items():
        if f"{name}_low" in figures:
            low, high = figures[f"{name}_low"], figures[f"{name}_high"]
            print(f"| `{name}` | {value:+.3f} ({low:+.3f} to {high:+.3f}) |")
        elif not name.endswith(("_low", "_high")):
            print(f"| `{name}` | {round(value, 3):g} |")


def cpu() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    named = re.search(r"model name\s*: (.*)", info)
    bf16 = "with" if "bf16" in info else "without"
    return f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {bf16} bf16"


def _code() -> Iterable[Path]:
    yield from sorted((*HERE.glob("*.py"), *HERE.glob("*/*.py")))
    # os.walk follows the symlinks of a checkout, which Path.rglob does not.
    for folder, _, names in sorted(os.walk(Path(habitd.__file__).parent, followlinks=True)):
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".sql")))
