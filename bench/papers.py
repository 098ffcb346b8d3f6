"""What the three papers' mechanisms add, each on work that needs it."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from common.harness import cpu, parser, print_json, print_tables
from habitd.daemon.logs import start_logging
from quality import (
    ablation,
    bfcl,
    forgetting,
    game_practice,
    house_jobs,
    house_rules,
    knowledge,
    labels,
    noise,
    reinforcement,
    reward,
    selection,
    sql_practice,
)

Figures = dict[str, float]

PARTS: dict[str, Callable[[argparse.Namespace], Figures]] = {
    "bfcl": bfcl.measure,
    "grpo": reinforcement.measure,
    "labels": labels.measure,
    "abilities": ablation.measure,
    "selection": selection.measure,
    "tips": noise.measure,
    "reward": reward.measure,
    "forgetting": forgetting.measure,
    "house": house_rules.measure,
    "notes": knowledge.measure,
    "sql": sql_practice.measure,
    "textworld": game_practice.measure,
}
"""Each takes the options, resumes from its own finished steps, and returns its figures."""

HEADLINES = ("bfcl_gain", "opd_gain", "splice_gain", "coevolution_gain", "harmful_retired")
"""`--json` gives these, and what starts with them, without their part's name too."""


def options_given() -> argparse.Namespace:
    command = parser(__doc__, train_rows=False)
    command.set_defaults(minutes=None, test_rows=None)  # each part has its own
    command.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    command.add_argument("--rows", nargs="+", help="only these of a part's rows")
    command.add_argument("--model", help="the policy of the parts bfcl and grpo")
    command.add_argument("--mentor", help="a model to serve as that, in bfcl, labels and house")
    command.add_argument("--groups", type=int, default=24, help="of rollouts, for a row of grpo")
    command.add_argument("--seeds", type=int, default=1, help="runs of each row of grpo")
    command.add_argument("--job", choices=house_jobs.JOBS, default="repairs", help="of house")
    command.add_argument("--report", action="store_true", help="print the results, and run nothing")
    options = command.parse_args()
    options.out = options.out.absolute()
    return options


def recorded(path: Path) -> dict[str, dict]:
    return json.loads(path.read_text()) if path.exists() else {}


def record(path: Path, part: str, figures: Figures) -> None:
    """Replaces one part's figures in the results file, and keeps those of the others."""
    path.parent.mkdir(parents=True, exist_ok=True)
    results = recorded(path) | {part: {"cpu": cpu(), "figures": figures}}
    (draft := path.with_suffix(".part")).write_text(json.dumps(results, indent=1))
    draft.replace(path)


def main() -> None:
    options = options_given()
    start_logging()
    path = options.out / "papers.json"
    for part in () if options.report else options.parts:
        record(path, part, PARTS[part](options))

    results = recorded(path)
    measured = {part: results[part]["figures"] for part in options.parts if part in results}
    if not measured:
        raise SystemExit(f"{path} holds no results of these parts: run without --report")
    if options.json:
        figures = (pair for one in measured.values() for pair in one.items())
        print_json(measured, {name: v for name, v in figures if name.startswith(HEADLINES)})
    else:
        print_tables(measured)


if __name__ == "__main__":
    main()
