"""Times whole cycles, and scores what serves after each."""

import time
from functools import partial
from pathlib import Path
from statistics import fmean

from common.harness import ResultCache, Stream
from common.lab import Row, Run, open_lab
from habitd.daemon.config.schema import Train
from habitd.daemon.learning.jobs import TrainJob


def figures(
    stream: Stream, out: Path, job: TrainJob, train_rows: int, test_rows: int, seeds: int
) -> dict[str, float]:
    cache = ResultCache(out, stream, (train_rows, job))
    run = Run(stream, cache, stream.rows("test", test_rows), train_rows, Train().passes)
    done = [run.scored(f"cycle-{n}", partial(_cycle, run, n, job)) for n in range(seeds)]
    return {
        "cycle_overhead": 1 - sum(one["trained"] for one in done) / sum(o["minutes"] for o in done),
        "longest_minutes": max(one["minutes"] for one in done),
        "score": fmean(one["score"] for one in done),
    } | {f"score_of_seed_{seed}": one["score"] for seed, one in enumerate(done)}


async def _cycle(run: Run, seed: int, job: TrainJob) -> Row:
    """`trained` is the minutes of the trainer's processes, which include loading their models."""
    keys = {"sections": {"train": {"seed": seed}}, "shortcuts": True}
    async with open_lab(run, f"cycle-{seed}", anew=True, timed=True, **keys) as lab:
        await lab.teach(run.stream.rows("train", run.train_rows))
        start, result = time.monotonic(), await lab.run(job)
        took = (time.monotonic() - start) / 60
        trained = sum((result[part] or {}).get("minutes") or 0 for part in ("training", "encoder"))
        score = fmean(one["value"] for one in await lab.scores(run.tests))
    return {"minutes": took, "trained": trained, "result": result, "score": score}
