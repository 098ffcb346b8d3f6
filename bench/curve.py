"""The README's plot: a stream's accuracy as examples come in, and after a cycle."""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt

from baselines import methods
from baselines.workload import Workload
from common.harness import ResultCache, Stream, cache_for, find_streams, first_cycle, parser, scored

SIZES = (10, 100)


def measure(stream: Stream, options: argparse.Namespace) -> dict[str, list[float]]:
    def accuracy(cache: ResultCache) -> float:
        return scored(stream, cache, "served", options.test_rows)[0]["arms"]["served"]["correct"]

    def store(cache: ResultCache, size: int) -> object:
        shutil.rmtree(cache.data, ignore_errors=True)
        return stream.habitd(cache.data, "import", stream.folder / "train.jsonl", "--limit", size)

    sizes = [*(size for size in SIZES if size < options.train_rows), options.train_rows]
    curves: dict[str, list[float]] = {"examples": [*sizes], "neighbour": [], "memory": []}
    for size in sizes:
        cache = ResultCache(options.out.absolute(), stream, ("memory alone", size))
        cache.once("import", partial(store, cache, size))
        curves["memory"].append(accuracy(cache))
        looked_up = methods.neighbour(Workload(stream, size, options.test_rows))
        curves["neighbour"].append(fmean(looked_up["right"]))
    first_cycle(stream, cache := cache_for(stream, options), options)
    return curves | {"trained": [accuracy(cache)]}


def draw(curves: dict[str, list[float]], minutes: float, target: Path) -> None:
    sizes, [trained] = curves["examples"], curves["trained"]
    figure, axes = plt.subplots(figsize=(7, 2.7), layout="constrained")
    end = sizes[-1]
    axes.plot(sizes, curves["neighbour"], "o-", color="#888", label="nearest-neighbour look-up")
    axes.plot(sizes, curves["memory"], "o-", color="#1f6fb2", label="habitd, by memory: at once")
    axes.plot([end, end], [curves["memory"][-1], trained], ":", color="#c4500f")
    axes.plot(end, trained, "o", color="#c4500f", label=f"after {minutes:g} minutes of training")
    axes.set(xscale="log", ylim=(0, None), xlabel="examples", ylabel="unseen tasks right")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, reverse=True)
    figure.savefig(target, dpi=130, metadata={"Software": None})


def main() -> None:
    arguments = parser(__doc__, test_rows=100)
    arguments.add_argument("--plot", type=Path, required=True, help="a PNG file to write")
    options = arguments.parse_args()
    curves = measure(find_streams(options.data)[0], options)
    draw(curves, options.minutes, options.plot)
    print(json.dumps(curves))


if __name__ == "__main__":
    main()
