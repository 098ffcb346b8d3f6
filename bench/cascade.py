"""habitd in front of an upstream model: the share that it takes over, its error, and its delay.

`simulation` runs the risk monitor against simulated students. `replay` sends each stream's
training rows through a real daemon, and needs Mosquitto. A replay is far faster than real
traffic, so it waits for a quick cycle each time that upstream's answers have doubled.
"""

import argparse
from functools import partial

from common.harness import (
    ResultCache,
    Stream,
    find_streams,
    named_streams,
    parser,
    print_json,
    print_tables,
)
from upstream import replay, simulation

PARTS = ("simulation", "replay")
REAL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def options() -> argparse.Namespace:
    arguments = parser(__doc__, minutes=False, train_rows=False, test_rows=0)
    add = arguments.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="run only these")
    add("--streams", nargs="+", metavar="NAME", help="folders or agents; else labels and calls")
    add("--rows", type=int, help="of each stream; 10,000, or 500 with --real")
    add("--minutes", type=float, default=5.0, help="of a cycle; less below 2,400 examples")
    add("--runs", type=int, default=200, help="of the simulation, for each student")
    upstream = arguments.add_mutually_exclusive_group().add_argument
    upstream("--wrong", type=float, default=0.0, help="the share of upstream's answers")
    upstream("--real", nargs="?", const=REAL, metavar="MODEL", help=f"on llama-server; {REAL}")
    given = arguments.parse_args()
    if given.rows is None:
        given.rows = 500 if given.real else 10_000
    if given.rows < 5 or given.runs < 1 or given.minutes <= 0 or not 0 <= given.wrong <= 1:
        arguments.error("it takes 5 rows or more, a run, some minutes, and --wrong from 0 to 1")
    return given


def chosen_streams(given: argparse.Namespace) -> list[Stream]:
    if given.streams:
        return named_streams(given.data, given.streams)
    streams = find_streams(given.data)
    return [one for one in streams if one.has_labels or one.calls_tools] or streams


def replayed(stream: Stream, given: argparse.Namespace) -> dict[str, float]:
    run = replay.with_model if given.real else replay.with_stream
    settings = given.rows, given.minutes, given.real or given.wrong
    cache = ResultCache(given.out.absolute(), stream, settings)
    return cache.once("cascade", partial(run, stream, *settings))


def main() -> None:
    given, measured = options(), {}
    if "replay" in given.parts:
        measured |= {stream.agent: replayed(stream, given) for stream in chosen_streams(given)}
    if "simulation" in given.parts:
        for student in simulation.STUDENTS:
            measured[f"simulated_{student.__name__}"] = simulation.measure(student, given.runs)
    worst = {
        name: max(values)
        for name in ("violations", "drift_tasks", "overhead_ms")
        if (values := [one[name] for one in measured.values() if name in one])
    }
    if given.json:
        print_json(measured, worst)
    else:
        print_tables(measured | {"worst": worst})


if __name__ == "__main__":
    main()
