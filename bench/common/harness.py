"""Data streams, cached results, common options, and figures with their intervals."""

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
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import habitd
from habitd.daemon.stats import paired_interval, wilson_interval

BENCH = Path(__file__).parents[1]
HABITD = (sys.executable, "-P", "-m", "habitd")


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
        line = (*HABITD, *where, command, self.agent, *arguments)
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


def named_streams(data: Path, names: Sequence[str]) -> list[Stream]:
    """The streams with these names, each that of a folder or of an agent."""
    by_name = {name: one for one in find_streams(data) for name in (one.agent, one.folder.name)}
    if unknown := {*names} - {*by_name}:
        sys.exit(f"{data} has no stream {min(unknown)}; it has {', '.join(sorted(by_name))}")
    return [by_name[name] for name in names]


def stream_for(data: Path, agent: str, fits: Callable[[Stream], bool]) -> Stream:
    """Of the streams that fit, the one with this agent, or else the first."""
    if not (fitting := [*filter(fits, find_streams(data))]):
        sys.exit(f"{data} holds no stream like `{agent}`")
    return min(fitting, key=lambda one: one.agent != agent)


class ResultCache:
    """A run's finished steps, in a folder named for a hash of its code, settings, data and CPU."""

    def __init__(self, out: Path, stream: Stream, settings: object) -> None:
        libraries = sorted(f"{one.name}=={one.version}" for one in distributions())
        digest = hashlib.sha256(repr((settings, libraries, cpu())).encode())
        for path in (*_code(), *sorted(p for p in stream.folder.iterdir() if p.is_file())):
            digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
        self.folder = out / f"{stream.agent}-{digest.hexdigest()[:12]}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = self.folder / "data"

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """The stored result of that name. `work` computes it if there is none."""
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
    if test_rows:
        parser.add_argument("--test-rows", type=int, default=test_rows)
    if minutes:
        parser.add_argument("--minutes", type=float, default=20.0)
    parser.add_argument("--out", type=Path, default=BENCH / "results")
    parser.add_argument("--json", action="store_true", help="print one object of named figures")
    return parser


def cache_for(stream: Stream, options: argparse.Namespace) -> ResultCache:
    return ResultCache(options.out.absolute(), stream, (options.train_rows, options.minutes))


def first_cycle(stream: Stream, cache: ResultCache, options: argparse.Namespace) -> Any:
    """Imports and trains, into `cache.data`. Benchmarks with the same settings share that."""

    def learn() -> Any:
        shutil.rmtree(cache.data, ignore_errors=True)  # an interrupted cycle must not count twice
        rows = (stream.folder / "train.jsonl", "--limit", options.train_rows)
        start, imported = time.monotonic(), stream.habitd(cache.data, "import", *rows)
        verdict = stream.habitd(cache.data, "train", "--minutes", options.minutes)
        return imported | verdict | {"seconds": time.monotonic() - start}

    return cache.once("cycle", learn)


def share(name: str, right: list[bool]) -> dict[str, float]:
    """The share of right answers, with its 95% interval."""
    low, high = wilson_interval(sum(right), len(right))
    return {name: sum(right) / len(right), f"{name}_low": low, f"{name}_high": high}


def gain(name: str, ours: list[bool], theirs: list[bool]) -> dict[str, float]:
    """Our accuracy minus theirs on the same rows, with its paired 95% interval."""
    fixed = sum(a > b for a, b in zip(ours, theirs, strict=True))
    broke = sum(a < b for a, b in zip(ours, theirs, strict=True))
    low, high = paired_interval(fixed, broke, len(ours))
    return {name: (fixed - broke) / len(ours), f"{name}_low": low, f"{name}_high": high}


def with_interval(figures: dict[str, float], name: str, sign: str = "") -> str:
    value, low, high = (f"{figures[name + end]:{sign}.3f}" for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def print_json(
    measured: dict[str, dict[str, float]], headlines: dict[str, float] | None = None
) -> None:
    """Prints the headlines, and then each figure after its agent's name."""
    named = {f"{agent}_{name}": v for agent, one in measured.items() for name, v in one.items()}
    print(json.dumps({name: round(v, 4) for name, v in ((headlines or {}) | named).items()}))


def print_tables(measured: dict[str, dict[str, float]]) -> None:
    print(f"{cpu()}. Intervals are 95%, and paired.")
    for agent, figures in measured.items():
        _print_table(agent, figures)


def _print_table(agent: str, figures: dict[str, float]) -> None:
    print(f"\n| `{agent}` | Figure |\n|---|---|")
    for name, value in figures.items():
        if f"{name}_low" in figures:
            print(f"| `{name}` | {with_interval(figures, name, '+')} |")
        elif not name.endswith(("_low", "_high")):
            print(f"| `{name}` | {round(value, 3):g} |")


def cpu() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    named = re.search(r"model name\s*: (.*)", info)
    bf16 = "with" if "bf16" in info else "without"
    return f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {bf16} bf16"


def habitd_code() -> Iterable[Path]:
    # os.walk follows the symlinks of a checkout, which Path.rglob does not.
    for folder, _, names in sorted(os.walk(Path(habitd.__file__).parent, followlinks=True)):
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".sql")))


def _code() -> Iterable[Path]:
    return (*sorted((*BENCH.glob("*.py"), *BENCH.glob("*/*.py"))), *habitd_code())
