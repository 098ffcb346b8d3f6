"""The scoreboard: habitd and its peers, on the same rows. `make peers` installs those."""

import argparse
import json
from functools import partial
from statistics import fmean

from habitd.daemon.cli.batches import TIMED
from harness import (
    Stream,
    cpu,
    find_streams,
    first_cycle,
    gain,
    parser,
    parts_of,
    scored,
    share,
)
from scoreboard import rivals
from scoreboard.field import Field, Marks

PEERS = ("neighbour", "logistic", "trl", "examples", "mem0")
PROMPTED = ("examples", "mem0")  # the slowest, for their long prompts


def peer(stream: Stream, name: str, options: argparse.Namespace) -> Marks:
    count = options.test_rows
    if name in ("trl", *PROMPTED):
        count = min(count, options.served_rows or count)
    if name in PROMPTED:
        count = min(count, options.prompted_rows or count)
    run = partial(rivals.trl, minutes=options.minutes) if name == "trl" else getattr(rivals, name)
    return parts_of(stream, options).once(
        f"peer-{name}-{count}", lambda: run(Field(stream, options.train_rows, count))
    )


def ours(stream: Stream, options: argparse.Namespace) -> Marks:
    parts = parts_of(stream, options)
    cycle = first_cycle(stream, parts, options)
    report, scores = scored(stream, parts, "served", options.test_rows)
    by_line = {score["line"]: score for score in scores}
    lines = range(1, report["rows"] + report["rejected"] + 1)  # a refused row counts as wrong
    return {
        "right": [line in by_line and by_line[line]["correct"] for line in lines],
        "outputs": [line in by_line and by_line[line]["output"] for line in lines],
        "ms": fmean(one["ms"] for one in scores[1:TIMED] or scores),  # the first loads the model
        "minutes": cycle["seconds"] / 60,
    }


def board(stream: Stream, options: argparse.Namespace) -> dict[str, float]:
    """A margin is paired, on the rows that both sides answered."""
    names = [n for n in options.parts if n in PEERS and (n != "logistic" or stream.has_labels)]
    marks = {name: peer(stream, name, options) for name in names}
    marks |= {"habitd": ours(stream, options)} if "habitd" in options.parts else {}
    figures: dict[str, float] = {}
    for name, one in marks.items():
        figures |= share(name, one["right"]) | {f"{name}_rows": len(one["right"])}
        figures |= {f"{name}_{key}": one[key] for key in ("ms", "minutes")}
    if names and "habitd" in marks:
        margins = {n: (marks["habitd"]["right"], marks[n]["right"]) for n in names}
        margins = {name: (us[: len(them)], them) for name, (us, them) in margins.items()}
        for name, pair in margins.items():
            figures |= gain(f"over_{name}", *pair)
        figures |= gain("lead", *margins[min(names, key=lambda name: figures[f"over_{name}"])])
    return figures


def in_full(stream: Stream, options: argparse.Namespace) -> dict[str, float]:
    """With every training row and test row. Of a call, the name alone is scored too."""
    test = stream.rows("test")
    sizes = {"train_rows": len(stream.rows("train")), "test_rows": len(test)}
    marks = ours(stream, argparse.Namespace(**vars(options) | sizes))
    figures = share("full", marks["right"]) | {f"full_{k}": marks[k] for k in ("ms", "minutes")}
    if stream.calls_tools:
        calls = zip(marks["outputs"], test, strict=True)
        named = [bool(call) and call["name"] == row["expected"]["name"] for call, row in calls]
        figures |= share("tool_full", named)
    return figures


def print_table(agent: str, figures: dict[str, float]) -> None:
    def with_interval(name: str, sign: str = "") -> str:
        values = [f"{figures[name + end]:{sign}.3f}" for end in ("", "_low", "_high")]
        return "{} ({} to {})".format(*values)

    print(f"\n| `{agent}` | Rows | Correct | habitd minus this | ms a task | Minutes of learning |")
    print("|---" * 6 + "|")
    for name in (name for name in ("habitd", *PEERS) if name in figures):
        margin = with_interval(f"over_{name}", "+") if f"over_{name}" in figures else ""
        cells = (name, figures[f"{name}_rows"], with_interval(name), margin)
        cost = f"{figures[f'{name}_ms']:.0f} | {figures[f'{name}_minutes']:.1f}"
        print(f"| {' | '.join(map(str, cells))} | {cost} |")
    print()
    for name in (name for name in ("lead", "full", "tool_full") if name in figures):
        print(f"`{agent}_{name}`: {with_interval(name, '+' * (name == 'lead'))}")


def main() -> None:
    arguments, everything = parser(__doc__, test_rows=1000), (*PEERS, "habitd", "full")
    arguments.add_argument("--parts", nargs="+", choices=everything, default=everything)
    arguments.add_argument("--served-rows", type=int, help="fewer, for peers on llama-server")
    arguments.add_argument("--prompted-rows", type=int, help="fewer still, for examples and mem0")
    options = arguments.parse_args()

    measured = {}
    for stream in find_streams(options.data):
        measured[stream.agent] = board(stream, options)
        if "full" in options.parts and (stream.has_labels or stream.calls_tools):
            measured[stream.agent] |= in_full(stream, options)
    named = {f"{a}_{k}": round(v, 4) for a, one in measured.items() for k, v in one.items()}
    if leads := [agent for agent, figures in measured.items() if "lead" in figures]:
        least = min(leads, key=lambda agent: measured[agent]["lead"])
        named |= {f"lead{end}": named[f"{least}_lead{end}"] for end in ("", "_low", "_high")}
    if options.json:
        print(json.dumps(named))
        return
    print(f"{cpu()}. Intervals are 95%; those of differences are paired.")
    for agent, figures in measured.items():
        print_table(agent, figures)
    if leads:
        print(f"\n`lead`: {named['lead']:+.3f}, on `{least}`")


if __name__ == "__main__":
    main()
