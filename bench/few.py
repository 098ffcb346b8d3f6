"""Scores habitd and its peers from few examples, on the same rows and in the same minutes.

Each cell (a stream, a number of examples, a contestant) runs once, and goes into the scoreboard.
Several processes may run at once. `make peers` installs SetFit and TRL.
"""

import argparse
import json
import sys
from pathlib import Path

from common.harness import BENCH, find_streams, parser
from scoreboard import figures, report, results, running
from scoreboard.cells import CONTESTANTS, FULL, SIZES, plan


def options() -> argparse.Namespace:
    arguments = parser(__doc__, minutes=False, train_rows=False, test_rows=200)
    add = arguments.add_argument
    add("--minutes", type=float, default=5.0, help="of learning, for each contestant")
    add("--gate-minutes", type=float, default=0.0, help="taken off the minutes of `habitd train`")
    add("--full-minutes", type=float, default=20.0, help=f"for the size `{FULL}`")
    add("--full-test-rows", type=int, help=f"for the size `{FULL}`; all of them by default")
    add("--streams", nargs="+", metavar="NAME", help="run only these folders or agents")
    add("--sizes", nargs="+", choices=SIZES, default=SIZES, help="run only these")
    add("--parts", nargs="+", choices=CONTESTANTS, default=CONTESTANTS, help="run only these")
    add("--report", action="store_true", help="run nothing, and report what there is")
    add("--cores", type=int, help="report these results; by default, those with the most cells")
    add("--board", type=Path, default=BENCH / "scoreboard.json", help="the file of results")
    add("--plot", type=Path, help="a PNG file to write")
    given = arguments.parse_args()
    if not 0 <= given.gate_minutes < min(given.minutes, given.full_minutes):
        arguments.error("the minutes must be more than --gate-minutes, and that at least 0")
    if given.test_rows < 1 or (given.full_test_rows is not None and given.full_test_rows < 1):
        arguments.error("it takes at least one test row")
    return given


def main() -> None:
    given = options()
    streams = find_streams(given.data)
    names = {name for stream in streams for name in (stream.agent, stream.folder.name)}
    if unknown := {*(given.streams or ())} - names:
        sys.exit(f"{given.data} has no stream {min(unknown)}; it has {', '.join(sorted(names))}")
    cells = plan(streams, given.test_rows, given.minutes, given.full_test_rows, given.full_minutes)

    failed = []
    if not given.report:
        chosen = [
            cell
            for cell in cells
            if cell.size in given.sizes
            and cell.contestant in given.parts
            and {cell.stream.agent, cell.stream.folder.name} & {*(given.streams or names)}
        ]
        if not chosen:
            sys.exit("no cell has that stream, size and part: --report lists the cells")
        failed = running.run(chosen, given.board, given.out.absolute(), given.gate_minutes)

    cores = given.cores or (None if given.report else running.cores())
    rows = figures.rows(cells, results.matching(results.read(given.board), cells, cores))
    if given.plot:
        report.plot(rows, given.plot)
    print(json.dumps(figures.named(rows)) if given.json else report.markdown(rows))
    if failed:
        sys.exit(f"these cells failed: {', '.join(cell.name for cell in failed)}")


if __name__ == "__main__":
    main()
