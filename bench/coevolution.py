"""What knowledge rounds add from a hundred examples, alone and together with training."""

from common.harness import ResultCache, find_streams, parser, print_json, print_tables
from common.lab import Run
from habitd.daemon.logs import start_logging
from quality import knowledge, weights
from quality.consolidation import METHODS

PARTS = ("knowledge", "transfer", "weights")
EXAMPLES = 100


def main() -> None:
    command, rows = parser(__doc__, train_rows=False), [*METHODS, *weights.ROWS]
    command.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    command.add_argument("--rows", nargs="+", choices=rows, default=rows)
    command.add_argument("--evolve-minutes", type=float, default=5.0, help="for a row of rounds")
    command.set_defaults(minutes=12.0)
    options = command.parse_args()
    start_logging()

    measured = dict[str, dict[str, float]]()
    for stream in (one for one in find_streams(options.data) if one.has_database):
        settings = ("coevolution", options.minutes, options.evolve_minutes)
        cache = ResultCache(options.out.absolute(), stream, settings)
        run = Run(stream, cache, stream.rows("test", options.test_rows), EXAMPLES, passes=1)
        figures = measured[stream.agent] = {}
        if "knowledge" in options.parts:
            chosen = [row for row in METHODS if row in options.rows]
            figures |= knowledge.measure(run, options.evolve_minutes, chosen)
        if "transfer" in options.parts:
            figures |= knowledge.transfer(run, options.evolve_minutes)
        if "weights" in options.parts:
            chosen = [row for row in weights.ROWS if row in options.rows]
            figures |= weights.measure(run, options.minutes, chosen)
    if not measured:
        raise SystemExit(f"{options.data} holds no stream with a database")

    if options.json:
        print_json(measured, next(iter(measured.values())))
    else:
        print_tables(measured)


if __name__ == "__main__":
    main()
