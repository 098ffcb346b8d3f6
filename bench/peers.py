"""Compares habitd with its baselines, on the same rows. `make peers` installs those."""

import argparse
from functools import partial
from statistics import fmean

from baselines import methods
from baselines.workload import Results, Workload
from common.harness import (
    Stream,
    cache_for,
    cpu,
    find_streams,
    first_cycle,
    gain,
    parser,
    print_json,
    scored,
    share,
    with_interval,
)
from habitd.daemon.cli.batches import TIMED

PEERS = ("neighbour", "logistic", "trl", "examples", "mem0")
PROMPTED = ("examples", "mem0")  # the slowest, for their long prompts


def peer(stream: Stream, name: str, options: argparse.Namespace) -> Results:
    count = options.test_rows
    if name in ("trl", *PROMPTED):
        count = min(count, options.served_rows or count)
    if name in PROMPTED:
        count = min(count, options.prompted_rows or count)
    run = partial(methods.trl, minutes=options.minutes) if name == "trl" else getattr(methods, name)
    return cache_for(stream, options).once(
        f"peer-{name}-{count}", lambda: run(Workload(stream, options.train_rows, count))
    )


def ours(stream: Stream, options: argparse.Namespace) -> Results:
    cache = cache_for(stream, options)
    cycle = first_cycle(stream, cache, options)
    report, scores = scored(stream, cache, "served", options.test_rows)
    by_line = {score["line"]: score for score in scores}
    lines = range(1, report["rows"] + report["rejected"] + 1)  # a refused row counts as wrong
    return {
        "right": [line in by_line and by_line[line]["correct"] for line in lines],
        "outputs": [line in by_line and by_line[line]["output"] for line in lines],
        "ms": fmean(one["ms"] for one in scores[1:TIMED] or scores),  # the first loads the model
        "minutes": cycle["seconds"] / 60,
    }


def compare(stream: Stream, options: argparse.Namespace) -> dict[str, float]:
    """Each side's figures, and habitd's paired margins on the rows that both sides answered."""
    names = [n for n in options.parts if n in PEERS and (n != "logistic" or stream.has_labels)]
    results = {name: peer(stream, name, options) for name in names}
    results |= {"habitd": ours(stream, options)} if "habitd" in options.parts else {}
    figures: dict[str, float] = {}
    for name, one in results.items():
        figures |= share(name, one["right"]) | {f"{name}_rows": len(one["right"])}
        figures |= {f"{name}_{key}": one[key] for key in ("ms", "minutes")}
    if names and "habitd" in results:
        margins = {n: (results["habitd"]["right"], results[n]["right"]) for n in names}
        margins = {name: (us[: len(them)], them) for name, (us, them) in margins.items()}
        for name, pair in margins.items():
            figures |= gain(f"over_{name}", *pair)
        figures |= gain("lead", *margins[min(names, key=lambda name: figures[f"over_{name}"])])
    return figures


def in_full(stream: Stream, options: argparse.Namespace) -> dict[str, float]:
    """habitd's figures on all the rows. A tool call is also scored by its name alone."""
    test = stream.rows("test")
    sizes = {"train_rows": len(stream.rows("train")), "test_rows": len(test)}
    results = ours(stream, argparse.Namespace(**vars(options) | sizes))
    figures = share("full", results["right"]) | {f"full_{k}": results[k] for k in ("ms", "minutes")}
    if stream.calls_tools:
        calls = zip(results["outputs"], test, strict=True)
        named = [bool(call) and call["name"] == row["expected"]["name"] for call, row in calls]
        figures |= share("tool_full", named)
    return figures


def print_table(agent: str, figures: dict[str, float]) -> None:
    print(f"\n| `{agent}` | Rows | Correct | habitd minus this | ms a task | Minutes of learning |")
    print("|---" * 6 + "|")
    for name in (name for name in ("habitd", *PEERS) if name in figures):
        margin = with_interval(figures, f"over_{name}", "+") if f"over_{name}" in figures else ""
        cells = (name, figures[f"{name}_rows"], with_interval(figures, name), margin)
        cost = f"{figures[f'{name}_ms']:.0f} | {figures[f'{name}_minutes']:.1f}"
        print(f"| {' | '.join(map(str, cells))} | {cost} |")
    print()
    for name in (name for name in ("lead", "full", "tool_full") if name in figures):
        print(f"`{agent}_{name}`: {with_interval(figures, name, '+' * (name == 'lead'))}")


def main() -> None:
    arguments, everything = parser(__doc__, test_rows=1000), (*PEERS, "habitd", "full")
    arguments.add_argument("--parts", nargs="+", choices=everything, default=everything)
    arguments.add_argument("--served-rows", type=int, help="fewer, for peers on llama-server")
    arguments.add_argument("--prompted-rows", type=int, help="fewer still, for examples and mem0")
    options = arguments.parse_args()

    measured = {}
    for stream in find_streams(options.data):
        measured[stream.agent] = compare(stream, options)
        if "full" in options.parts and (stream.has_labels or stream.calls_tools):
            measured[stream.agent] |= in_full(stream, options)
    headlines = {}
    if leads := [agent for agent, figures in measured.items() if "lead" in figures]:
        least = min(leads, key=lambda agent: measured[agent]["lead"])
        headlines = {name: measured[least][name] for name in ("lead", "lead_low", "lead_high")}
    if options.json:
        print_json(measured, headlines)
        return
    print(f"{cpu()}. Intervals are 95%; those of differences are paired.")
    for agent, figures in measured.items():
        print_table(agent, figures)
    if leads:
        print(f"\n`lead`: {headlines['lead']:+.3f}, on `{least}`")


if __name__ == "__main__":
    main()
