"""The same live tasks with nothing else to do, beside the trainer, and beside the gate."""

import sys
import time
from pathlib import Path

import numpy as np

import rig
from harness import Stream

ROWS, GAP = 40, 0.3  # seconds between a result and the next task, in which the cycle can work


def measure(stream: Stream, data: Path) -> dict[str, float]:
    inputs = [row["input"] for row in stream.rows("test", ROWS)]

    def sweep(daemon: rig.Daemon, *stages: str) -> list[float]:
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

    with rig.daemon(stream, data) as daemon:
        idle = sweep(daemon)
        daemon.control("train", minutes=3 * ROWS * GAP / 60)  # loading may take half
        training = sweep(daemon, "warming up", "distilling")
        gating = sweep(daemon, "gating", "calibrating")
        megabytes = daemon.megabytes()
        cycle = daemon.control("adapters")[-1]["training"]
    if min(len(training), len(gating)) < ROWS / 2:
        sys.exit("the cycle was too short for a 95th percentile: use more training rows")
    with rig.daemon(stream, data) as daemon:
        after = sweep(daemon)

    def ratio(busy: list[float]) -> float:
        """Against the same rows, before and after, since a machine's pace drifts."""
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


def _stage(daemon: rig.Daemon) -> str:
    cycle = daemon.control("cycle")
    return "over" if cycle["verdict"] or cycle["error"] else cycle["stage"]
