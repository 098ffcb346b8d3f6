"""Whether `confidence` is the chance of being right, and what accuracy each threshold buys."""

import json
from functools import partial
from statistics import fmean

import numpy as np

from common.harness import ResultCache, find_streams, parser, print_tables, share
from common.lab import Row, Run, open_lab
from habitd.daemon.learning.jobs import CalibrateJob
from habitd.daemon.logs import start_logging

THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95)
BINS = 10


def figures_of(scores: list[Row]) -> dict[str, float]:
    figures = {"accuracy": fmean(one["correct"] for one in scores)}
    right_N = np.array([one["correct"] for one in scores], float)
    for name, key in (("raw", "score"), ("calibrated", "confidence")):
        predicted_N = np.array([one[key] for one in scores])
        bin_N = np.minimum(predicted_N * BINS, BINS - 1).astype(int)
        gaps_B = np.bincount(bin_N, predicted_N - right_N)
        figures[f"{name}_calibration_error"] = float(np.abs(gaps_B).sum() / len(scores))
        figures[f"{name}_brier"] = float(np.mean((predicted_N - right_N) ** 2))
    for threshold in THRESHOLDS:
        sure = [one["correct"] for one in scores if one["confidence"] >= threshold]
        figures[f"coverage_at_{threshold}"] = len(sure) / len(scores)
        if sure:
            figures |= share(f"accuracy_at_{threshold}", sure)
    return figures


async def _calibrate(run: Run) -> int:
    async with open_lab(run, "doubt", anew=True) as lab:
        await lab.teach(run.stream.rows("train", run.train_rows))
        return (await lab.run(CalibrateJob()))["held_out"]


async def _score(run: Run) -> list[Row]:
    async with open_lab(run, "doubt") as lab:
        return await lab.scores(run.tests)


def main() -> None:
    options = parser(__doc__, minutes=False).parse_args()
    start_logging()
    measured = {}
    for stream in find_streams(options.data):
        cache = ResultCache(options.out.absolute(), stream, ("doubt", options.train_rows))
        run = Run(stream, cache, stream.rows("test", options.test_rows), options.train_rows, 1)
        held_out = run.once(f"calibrated-{options.train_rows}", partial(_calibrate, run))
        scores = run.scored("scores", partial(_score, run))
        measured[stream.agent] = {"held_out": held_out} | figures_of(scores)
    named = {f"{agent}_{name}": v for agent, one in measured.items() for name, v in one.items()}
    print(json.dumps(named)) if options.json else print_tables(measured)


if __name__ == "__main__":
    main()
