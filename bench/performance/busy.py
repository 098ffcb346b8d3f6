"""The same live tasks with nothing else to do, beside the trainer, and beside the gate."""

import asyncio
import sys
import time
from pathlib import Path

import numpy as np

from common import processes
from common.harness import Stream

ROWS, GAP = 40, 0.3  # seconds between a result and the next task, in which the cycle can work


def measure(stream: Stream, data: Path) -> dict[str, float]:
    inputs = [row["input"] for row in stream.rows("test", ROWS)]

    def sweep(daemon: processes.Daemon, *stages: str) -> list[float]:
        while stages and (stage := _stage(daemon)) not in stages:
            if stage == "over":
                sys.exit(f"the cycle ended before it was {stages[0]}")
            time.sleep(0.5)
        seconds = []
        for input in inputs:
            time.sleep(GAP)
            seconds.append(daemon.ask(input)[1])
            if stages and _stage(daemon) not in stages:
                break
        return seconds

    with processes.daemon(stream, data) as daemon:
        idle = sweep(daemon)
        asyncio.run(daemon.control.start_cycle(3 * ROWS * GAP / 60))  # loading may take half
        training = sweep(daemon, "warming up", "distilling")
        gating = sweep(daemon, "gating", "calibrating")
        megabytes = daemon.megabytes()
        cycle = asyncio.run(daemon.control.last_training())
    if min(len(training), len(gating)) < ROWS / 2:
        sys.exit("the cycle was too short for a 95th percentile: use more training rows")
    with processes.daemon(stream, data) as daemon:
        after = sweep(daemon)

    def ratio(busy: list[float]) -> float:
        """Of 95th percentiles, to the same rows before and after, as a machine's speed drifts."""
        return np.quantile(busy, 0.95) / np.quantile(idle[: len(busy)] + after[: len(busy)], 0.95)

    return {
        "busy_ratio": max(ratio(training), ratio(gating)),
        "busy_ratio_training": ratio(training),
        "busy_ratio_gating": ratio(gating),
        "busy_rows": min(len(training), len(gating)),
        "daemon_gating_mb": megabytes,
        "second_trainer_mb": cycle["peak_mb"],
        "idle_p95_ms": 1000 * np.quantile(idle + after, 0.95),
    }


def _stage(daemon: processes.Daemon) -> str:
    cycle = asyncio.run(daemon.control.cycle())
    assert cycle
    return "over" if cycle.result or cycle.error else cycle.stage
