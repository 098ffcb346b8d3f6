"""The standard run: import, train, then score five arms on the same test rows."""

import argparse

from common.harness import (
    Stream,
    cache_for,
    cpu,
    find_streams,
    first_cycle,
    gain,
    parser,
    print_json,
    scored,
    with_interval,
)
from habitd.daemon.agent.payloads import ARMS


def measure(stream: Stream, options: argparse.Namespace) -> dict[str, float]:
    cache, right = cache_for(stream, options), {}
    cycle = first_cycle(stream, cache, options)
    figures = {
        "promoted": int(cycle["promoted"]),
        "train_minutes": cycle["training"].get("minutes", 0),
    }
    for arm in reversed(ARMS):  # what users get comes first, in case the run is cut short
        report, scores = scored(stream, cache, arm, options.test_rows)
        summary, right[arm] = report["arms"][arm], [score["correct"] for score in scores]
        summary.pop("labels", None)  # a table, which the cached report keeps
        figures |= {"rows": report["rows"], "rejected_rows": report["rejected"]}
        figures |= {arm: summary.pop("correct")} | {f"{arm}_{k}": v for k, v in summary.items()}
    for arm in ARMS[:-1]:
        figures |= gain(f"gain_over_{arm}", right["served"], right[arm])
    return figures


def print_table(agent: str, figures: dict[str, float]) -> None:
    verdict = "promoted" if figures["promoted"] else "not promoted"
    print(
        f"\n`{agent}`: {figures['rows']} rows; trained {figures['train_minutes']} min, {verdict}\n"
    )
    print(
        "| Arm | Correct | `served` minus this | Median ms | Prompt tokens |\n" + "|---" * 5 + "|"
    )
    for arm in ARMS:
        lead = "" if arm == "served" else with_interval(figures, f"gain_over_{arm}", "+")
        cost = f"{figures[f'{arm}_p50_ms']:.0f} | {figures[f'{arm}_prompt_tokens']:.0f}"
        print(f"| `{arm}` | {with_interval(figures, arm)} | {lead} | {cost} |")


def main() -> None:
    options = parser(__doc__).parse_args()

    measured = {stream.agent: measure(stream, options) for stream in find_streams(options.data)}
    if options.json:
        print_json(measured)
    else:
        print(f"{cpu()}. Intervals are 95%; those of differences are paired.")
        for agent, figures in measured.items():
            print_table(agent, figures)


if __name__ == "__main__":
    main()
