"""What each ability adds, and how memory stands noise, reward alone, and later cycles."""

from common.harness import ResultCache, find_streams, parser, print_json, print_tables
from common.lab import Run
from habitd.daemon.logs import start_logging
from quality import ablation, forgetting, noise, reward

PARTS = {
    "ablation": (ablation.measure, lambda run: True),
    "reward": (reward.measure, lambda run: run.stream.has_database),
    "noise": (noise.measure, lambda run: run.stream.calls_tools),
    "forgetting": (forgetting.measure, lambda run: run.stream.calls_tools),
}
HEADLINES = ("reward_only_gain", "noise_loss", "harmful_retired", "helpful_retired", "forgetting")


def main() -> None:
    command = parser(__doc__, minutes=False)
    command.set_defaults(train_rows=600, test_rows=120)
    command.add_argument(
        "--passes", type=float, default=1.0, help="of a cycle; 0 ablates with none"
    )
    command.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    command.add_argument("--train-under-noise", action="store_true", help="a cycle on each side")
    options = command.parse_args()
    start_logging()

    measured: dict[str, dict[str, float]] = {}
    headlines: dict[str, float] = {}
    for stream in find_streams(options.data):
        settings = (options.train_rows, options.passes, options.train_under_noise)
        cache = ResultCache(options.out.absolute(), stream, settings)
        run = Run(stream, cache, stream.rows("test", options.test_rows), *settings)
        figures = measured[stream.agent] = {}
        for measure, applies in (PARTS[part] for part in options.parts):
            figures |= measure(run) if applies(run) else {}
        own = (*HEADLINES, *(["full_gain"] if run.stream.has_database else []))
        headlines = {k: v for k, v in figures.items() if k.startswith(own)} | headlines

    if options.json:
        print_json(measured, headlines)
    else:
        print_tables(measured)


if __name__ == "__main__":
    main()
