"""The standard run: import, train, then score five arms on the same test rows."""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from harness import HERE, Parts, Stream, cpu, find_streams

from habitd.daemon.payloads import ARMS
from habitd.daemon.stats import paired_interval


def measure(stream: Stream, options: argparse.Namespace) -> dict[str, float]:
    parts = Parts(options.out, stream, (options.train_rows, options.test_rows, options.minutes))
    data_dir = parts.folder / "data"

    def learn() -> Any:
        shutil.rmtree(data_dir, ignore_errors=True)  # an interrupted cycle must not count twice
        rows = (stream.folder / "train.jsonl", "--limit", options.train_rows)
        imported = stream.habitd(data_dir, "import", *rows)
        return imported | stream.habitd(data_dir, "train", "--minutes", options.minutes)

    def score(arm: str) -> Any:
        rows = (stream.folder / "test.jsonl", "--limit", options.test_rows)
        saving = ("--save", parts.folder / f"{arm}.jsonl")
        return stream.habitd(data_dir, "eval", *rows, "--arms", arm, *saving)

    def right(arm: str) -> list[bool]:
        lines = (parts.folder / f"{arm}.jsonl").read_text().splitlines()
        return [json.loads(line)["correct"] for line in lines]

    cycle = parts.once("cycle", learn)
    figures = {
        "promoted": int(cycle["promoted"]),
        "train_minutes": cycle["training"].get("minutes", 0),
    }
    for arm in reversed(ARMS):  # what users get comes first, in case the run is cut short
        report = parts.once(arm, partial(score, arm))
        scored = report["arms"][arm]
        figures |= {"rows": report["rows"], "rejected_rows": report["rejected"]}
        figures |= {arm: scored.pop("correct")} | {f"{arm}_{k}": v for k, v in scored.items()}
    for arm in ARMS[:-1]:
        figures |= gain(f"gain_over_{arm}", right("served"), right(arm))
    return figures


def gain(name: str, ours: list[bool], theirs: list[bool]) -> dict[str, float]:
    fixed = sum(a > b for a, b in zip(ours, theirs, strict=True))
    broke = sum(a < b for a, b in zip(ours, theirs, strict=True))
    low, high = paired_interval(fixed, broke, len(ours))
    return {name: (fixed - broke) / len(ours), f"{name}_low": low, f"{name}_high": high}


def print_table(agent: str, figures: dict[str, float]) -> None:
    def with_interval(name: str, sign: str = "") -> str:
        value, low, high = (f"{figures[name + end]:{sign}.3f}" for end in ("", "_low", "_high"))
        return f"{value} ({low} to {high})"

    fate = "promoted" if figures["promoted"] else "not promoted"
    print(f"\n`{agent}`: {figures['rows']} rows; trained {figures['train_minutes']} min, {fate}\n")
    print(
        "| Arm | Correct | `served` minus this | Median ms | Prompt tokens |\n" + "|---" * 5 + "|"
    )
    for arm in ARMS:
        lead = "" if arm == "served" else with_interval(f"gain_over_{arm}", "+")
        cost = f"{figures[f'{arm}_p50_ms']:.0f} | {figures[f'{arm}_prompt_tokens']:.0f}"
        print(f"| `{arm}` | {with_interval(arm)} | {lead} | {cost} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="one stream's folder, or a folder of them")
    parser.add_argument("--train-rows", type=int, default=1000)
    parser.add_argument("--test-rows", type=int, default=300)
    parser.add_argument("--minutes", type=float, default=20.0)
    parser.add_argument("--out", type=Path, default=HERE / "results" / "learning")
    parser.add_argument("--json", action="store_true", help="print one object of named figures")
    options = parser.parse_args()

    measured = {stream.agent: measure(stream, options) for stream in find_streams(options.data)}
    if options.json:
        named = {f"{a}_{k}": round(v, 4) for a, one in measured.items() for k, v in one.items()}
        print(json.dumps(named))
    else:
        print(f"{cpu()}. Intervals are 95%; those of differences are paired.")
        for agent, figures in measured.items():
            print_table(agent, figures)


if __name__ == "__main__":
    main()
