"""What practice adds with the local model alone: on a database, and on TextWorld."""

import json

from habitd.daemon.logs import start_logging
from harness import Parts, find_streams, parser, print_tables
from practising import database, games

PARTS = ("sql", "textworld")


def main() -> None:
    command = parser(__doc__, train_rows=False)
    command.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    command.add_argument("--rows", nargs="+", choices=games.ROWS, default=[*games.ROWS])
    command.add_argument("--games", type=int, default=120, help="to practise in")
    command.add_argument("--test-games", type=int, default=60)
    options = command.parse_args()
    start_logging()

    out, measured = options.out.absolute(), dict[str, dict[str, float]]()
    for stream in find_streams(options.data) if "sql" in options.parts else ():
        if stream.has_database:
            parts = Parts(out, stream, ("practice", options.minutes))
            measured[stream.agent] = database.measure(
                stream, parts, options.minutes, options.test_rows
            )
    if "textworld" in options.parts:
        stream = games.make_games(out, options.games, options.test_games)
        measured["textworld"] = games.measure(stream, out, options.minutes, options.rows)

    if options.json:
        figures = [(agent, *pair) for agent, one in measured.items() for pair in one.items()]
        named = {f"{agent}_{name}": value for agent, name, value in figures}
        named |= {n: v for _, n, v in figures[::-1] if n.startswith(("sql_gain", "textworld_gain"))}
        print(json.dumps({name: round(value, 4) for name, value in named.items()}))
    else:
        print_tables(measured)


if __name__ == "__main__":
    main()
