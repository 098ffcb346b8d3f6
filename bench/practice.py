"""What practice adds with the local model alone: on a database, and on TextWorld."""

from common.harness import ResultCache, find_streams, parser, print_json, print_tables
from habitd.daemon.logs import start_logging
from quality import game_practice, sql_practice

PARTS = ("sql", "textworld")


def main() -> None:
    command = parser(__doc__, train_rows=False)
    command.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    command.add_argument(
        "--rows", nargs="+", choices=game_practice.ROWS, default=[*game_practice.ROWS]
    )
    command.add_argument("--games", type=int, default=120, help="to practise in")
    command.add_argument("--test-games", type=int, default=60)
    options = command.parse_args()
    start_logging()

    out, measured = options.out.absolute(), dict[str, dict[str, float]]()
    for stream in find_streams(options.data) if "sql" in options.parts else ():
        if stream.has_database:
            cache = ResultCache(out, stream, ("practice", options.minutes))
            measured[stream.agent] = sql_practice.measure(
                stream, cache, options.minutes, options.test_rows
            )
    if "textworld" in options.parts:
        stream = game_practice.make_games(out, options.games, options.test_games)
        measured["textworld"] = game_practice.measure(stream, out, options.minutes, options.rows)

    if options.json:
        figures = [pair for one in measured.values() for pair in one.items()][::-1]
        headlines = {n: v for n, v in figures if n.startswith(("sql_gain", "textworld_gain"))}
        print_json(measured, headlines)
    else:
        print_tables(measured)


if __name__ == "__main__":
    main()
