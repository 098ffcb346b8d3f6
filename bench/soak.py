"""One daemon through 100,000 events and 50 swaps: what grows, and what slows down."""

import argparse
import asyncio
import itertools
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common.harness import print_tables
from habitd.daemon.cli.client import DaemonClient, daemon_address
from habitd.store.chain import recorded_head
from reliability.testbed import Testbed

AT_ONCE, GRADED = 8, 0.25
SAMPLES = 10
WORDS = [f"w{n}" for n in range(3000)]


async def measure(testbed: Testbed, events: int, swaps: int) -> list[dict[str, float]]:
    """A row for each tenth of the events."""
    await testbed.healthy()
    rng, ids, rows, swapped = random.Random(0), map(str, itertools.count()), [], 0
    async with DaemonClient.open(*daemon_address(testbed.folder)) as client:
        for sample in range(1, SAMPLES + 1):
            spent = logged = cpu = 0.0
            peaks = dict[str, float]()
            for part in range(1, (parts := max(swaps // SAMPLES, 1)) + 1):
                swapped += await testbed.retrain()
                start, before, used = time.perf_counter(), _events(testbed), _cpu(testbed)
                while _events(testbed) < events * (sample - 1 + part / parts) / SAMPLES:
                    await asyncio.gather(*(_exchange(client, ids, rng) for _ in range(AT_ONCE)))
                await testbed.learner.review()
                spent += time.perf_counter() - start
                logged, cpu = logged + _events(testbed) - before, cpu + _cpu(testbed) - used
                peaks = {name: max(peaks.get(name, 0), n) for name, n in _sizes(testbed).items()}
            costs = {"ms_per_event": 1000 * spent / logged, "cpu_ms_per_event": 1000 * cpu / logged}
            rows.append({"events": _events(testbed), "swaps": swapped} | costs | peaks)
            print({name: round(value, 2) for name, value in rows[-1].items()}, file=sys.stderr)
    return rows


async def _exchange(client: DaemonClient, ids: Iterator[str], rng: random.Random) -> None:
    """Every input is new, and each one that is graded becomes a memory."""
    id, text = next(ids), " ".join(rng.choices(WORDS, k=8))
    agent, graded = rng.choice(["talker", "learner"]), rng.random() < 2 * GRADED
    await client.send(agent, "tasks", id=id, input=text)
    if graded and agent == "talker":
        await client.send(agent, "feedback", id=id, expected=text.split()[0])


def _events(testbed: Testbed) -> int:
    return recorded_head(testbed.folder.head).seq


def _cpu(testbed: Testbed) -> float:
    return sum(testbed.daemon.cpu_times()[:2])


def _sizes(testbed: Testbed) -> dict[str, float]:
    return {
        "daemon_mb": testbed.daemon.memory_info().rss / 1e6,
        "descriptors": testbed.daemon.num_fds(),
        "wal_mb": Path(f"{testbed.folder.log}-wal").stat().st_size / 1e6,
        "lance_files": sum(len(names) for _, _, names in os.walk(testbed.folder.vectors)),
    }


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("data", nargs="?", help="unused: the load is made up")
    command.add_argument("--events", type=int, default=100_000)
    command.add_argument("--swaps", type=int, default=50)
    command.add_argument("--json", action="store_true", help="print one object of named figures")
    options = command.parse_args()
    with tempfile.TemporaryDirectory() as root, Testbed(Path(root)) as testbed:
        first, *_, last = asyncio.run(measure(testbed, options.events, options.swaps))
    figures = {f"{n}_{at}": row[n] for n in last for at, row in (("first", first), ("last", last))}
    print(json.dumps(figures)) if options.json else print_tables({"soak": figures})


if __name__ == "__main__":
    main()
