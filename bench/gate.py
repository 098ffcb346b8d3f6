"""How much of the candidates' gain the gate keeps, and how much of a cycle is not training.

`candidates` trains real adapters, and harmful ones from shuffled answers. It keeps their scores on
test rows, and replays the gate on draws from those. `cycle` times whole cycles, and scores what
then serves, for each seed. A run resumes where it stopped.
"""

import argparse
from functools import partial
from statistics import fmean

from common.harness import (
    ResultCache,
    Stream,
    find_streams,
    named_streams,
    parser,
    print_json,
    print_tables,
)
from common.lab import Row, Run
from gating import candidates, cycles, replay
from habitd.daemon.config.schema import Train
from habitd.daemon.learning.jobs import TrainJob
from habitd.daemon.logs import start_logging

PARTS = ("candidates", "cycle")
STREAMS = 4
HEADLINES = ("captured", "harmful_served")


def options() -> argparse.Namespace:
    arguments = parser(__doc__, minutes=False, test_rows=48)
    add = arguments.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="run only these")
    add("--streams", nargs="+", metavar="NAME", help=f"else the {STREAMS} of the shortest rows")
    add("--sizes", nargs="+", type=int, default=[30, 100, 300], help="of examples")
    add("--harmful-size", type=int, default=100, help="the size that is also shuffled")
    add("--minutes", type=float, default=1.0, help="the most that a candidate trains")
    add("--live", type=int, default=100, help="graded tasks after the cycle")
    add("--draws", type=int, default=1000)
    add("--cycle-minutes", type=float, default=10.0)
    add("--seeds", type=int, default=3, help="of `cycle`; with no --streams, it runs on only one")
    add("--quick", action="store_true", help="cycles train only the encoder")
    add("--tune", action="store_true", help="score the last training rows, and no test row")
    return arguments.parse_args()


def chosen_streams(given: argparse.Namespace) -> list[Stream]:
    if given.streams:
        return named_streams(given.data, given.streams)
    streams = find_streams(given.data)
    return sorted(streams, key=lambda one: len(str(one.rows("train", 100))))[:STREAMS]


def scored_candidates(stream: Stream, given: argparse.Namespace) -> list[Row]:
    rows = stream.rows("test", given.test_rows)
    if given.tune:
        rows = stream.rows("train")[max(given.sizes) :][-given.test_rows :]
    cache = ResultCache(given.out.absolute(), stream, (given.minutes, given.tune))
    run, found = Run(stream, cache, rows, 0, Train().passes), []
    for size in given.sizes:
        harmful = size == given.harmful_size
        work = partial(candidates.measure, run, size, given.minutes, harmful=harmful)
        found += run.scored(f"candidates-{size}-{harmful}", work)
    return found


def gate_figures(found: list[Row], given: argparse.Namespace) -> dict[str, dict[str, float]]:
    gains, measured = [*map(replay.gain, found)], {}
    for gate in (replay.ours, replay.metric_alone, replay.held_out_alone):
        served = [replay.served(one, gate, given.live, given.draws) for one in found]
        at_once = [replay.served(one, gate, 0, given.draws) for one in found]
        figures = replay.captured("captured", gains, served)
        figures |= replay.captured("captured_at_once", gains, at_once)
        if harmful := [n for n, gain in enumerate(gains) if gain <= replay.HARMFUL]:
            figures["harmful"] = len(harmful)
            figures["harmful_served"] = fmean(served[n] for n in harmful)
            figures["harmful_served_at_once"] = fmean(at_once[n] for n in harmful)
        measured[gate.__name__] = figures
    names = (f"{one['stream']}_{one['size']}_{one['kind']}" for one in found)
    return measured | {"gain": dict(zip(names, gains, strict=True))}


def main() -> None:
    start_logging()
    given, measured = options(), {}
    streams = chosen_streams(given)
    if "candidates" in given.parts:
        found = [one for stream in streams for one in scored_candidates(stream, given)]
        measured |= gate_figures(found, given)
    if "cycle" in given.parts:
        job = TrainJob(given.cycle_minutes, given.quick)
        settings = given.out.absolute(), job, given.train_rows, given.test_rows, given.seeds
        for stream in streams if given.streams else streams[:1]:
            measured[stream.agent] = cycles.figures(stream, *settings)
    if given.json:
        shares = [one["cycle_overhead"] for one in measured.values() if "cycle_overhead" in one]
        headlines = {n: v for n, v in measured.get("ours", {}).items() if n in HEADLINES}
        print_json(measured, headlines | ({"cycle_overhead": max(shares)} if shares else {}))
    else:
        print_tables(measured)


if __name__ == "__main__":
    main()
