"""Whether a comment that is said once is obeyed, and what else it harms.

`habitd` states each test rule to a fresh daemon, and needs Mosquitto. `absorbed` states several,
trains, and asks the adapter alone. `peer` puts each comment into a larger model's prompt. The
agents and the rules are in bench/obeying/, and are model-labelled. A run resumes where it stopped.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from common.harness import BENCH, cpu, print_json, with_interval
from common.processes import llama_server
from habitd.daemon.config.schema import Model
from habitd.daemon.logs import start_logging
from habitd.daemon.models import download
from obeying import peer, serving
from obeying.cases import HALVES, Row, Rule, read_agents, read_rules
from obeying.trials import Outcome, Trial, absorbing, obeying

PARTS = ("habitd", "absorbed", "peer")
HEADLINES = {"habitd": ("obeyed", "harmed"), "absorbed": ("absorbed",)}

Figures = dict[str, float]


def options() -> argparse.Namespace:
    arguments = argparse.ArgumentParser(description=__doc__)
    add = arguments.add_argument
    add("data", nargs="?", help="not read: no rule's labels or tools are in a public stream")
    add("--half", nargs="+", choices=HALVES, default=HALVES, help="run only this")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="run only these")
    add("--agents", nargs="+", choices=[*read_agents()], help="run only their rules")
    add("--rules", nargs="+", metavar="NAME", help="run only these")
    add("--minutes", type=float, default=5.0, help="of each cycle of `absorbed`")
    add("--peer", default=peer.MODEL, metavar="MODEL", help=f"on llama-server; {peer.MODEL}")
    add("--peer-harm", action="store_true", help="ask it the near misses too, in twice the time")
    add("--verbose", action="store_true", help="print each miss of the development half")
    add("--out", type=Path, default=BENCH / "results")
    add("--json", action="store_true", help="print one object of named figures")
    given = arguments.parse_args()
    if given.minutes <= 0:
        arguments.error("--minutes must be more than 0")
    given.out = given.out.absolute()
    return given


def chosen_rules(given: argparse.Namespace) -> list[Rule]:
    rules = [rule for half in HALVES if half in given.half for rule in read_rules(half)]
    rules = [rule for rule in rules if not given.agents or rule.agent.name in given.agents]
    if unknown := {*(given.rules or ())} - {rule.name for rule in rules}:
        sys.exit(f"there is no rule {min(unknown)} among those of that half and those agents")
    return [rule for rule in rules if not given.rules or rule.name in given.rules]


def batches(rules: Iterable[Rule]) -> list[list[Rule]]:
    """The rules of each agent and half. An agent's batches follow each other."""
    found = defaultdict(list)
    for rule in rules:
        found[rule.agent.name, rule.half].append(rule)
    return [found[name] for name in sorted(found)]


def with_habitd(rules: Sequence[Rule], given: argparse.Namespace) -> list[Outcome]:
    outcomes = []
    for batch in batches(rules):
        with serving.taught(batch[0].agent, given.out) as agent:
            for outcome in agent.outcomes(batch):
                outcomes.append(outcome)
                print_misses(given, outcome.trials, tip=outcome.made_rule is False)
    return outcomes


def with_adapter(rules: Sequence[Rule], given: argparse.Namespace) -> list[Row]:
    cycles = []
    for batch in batches(rule for rule in rules if rule.absorb):
        with serving.taught(batch[0].agent, given.out) as agent:
            cycles.append(cycle := agent.cycle(batch, given.minutes))
        print(f"{batch[0].agent.name}, {batch[0].half}: {cycle['reason']}", file=sys.stderr)
        print_misses(given, cycle["trials"])
    return cycles


def with_peer(rules: Sequence[Rule], given: argparse.Namespace) -> list[Outcome]:
    with ExitStack() as stack:

        @cache
        def url() -> str:
            gguf = download.quantized(given.peer)
            return stack.enter_context(llama_server(gguf, None, Model().cores, peer.CONTEXT))

        results, outcomes = peer.PeerCache(given.out, given.peer), []
        for rule in chain(*batches(rules)):
            outcomes.append(outcome := peer.outcome(rule, url, results, harm=given.peer_harm))
            print_misses(given, outcome.trials)
    return outcomes


def print_misses(given: argparse.Namespace, trials: Sequence[Trial], *, tip: bool = False) -> None:
    if not given.verbose or (rule := trials[0].rule).half != "development":
        return
    if tip:
        print(f"{rule.name}: the comment stayed a tip", file=sys.stderr)
    for trial in trials:
        if not trial.right:
            miss = json.dumps(trial.case.row | {"answer": trial.answer}, ensure_ascii=False)
            print(f"{trial.rule.name}, {trial.group}: {miss}", file=sys.stderr)


def tables(
    part: str, results: Iterable[tuple[Rule, Any]], figures: Callable[[list[Any]], Figures]
) -> dict[str, Figures]:
    """The figures of all results, of each half, and of each kind of agent."""
    groups = defaultdict(list)
    for rule, result in results:
        for name in (part, f"{part}_{rule.half}", f"{part}_{rule.agent.output}"):
            groups[name].append(result)
    return {name: figures(groups[name]) for name in sorted(groups)}


def print_table(measured: dict[str, Figures]) -> None:
    found = dict.fromkeys(chain(*measured.values()))
    names = [name for name in found if not name.endswith(("_low", "_high"))]

    def cell(figures: Figures, name: str) -> str:
        if f"{name}_low" in figures:
            return with_interval(figures, name)
        return f"{round(figures[name], 3):g}" if name in figures else ""

    print(f"{cpu()}. Intervals are Wilson's, at 95%.\n")
    print(f"| | {' | '.join(f'`{name}`' for name in names)} |\n|---|{'---|' * len(names)}")
    for part, figures in measured.items():
        print(f"| `{part}` | {' | '.join(cell(figures, name) for name in names)} |")


def main() -> None:
    start_logging()
    given, measured = options(), {}
    rules = chosen_rules(given)
    if "habitd" in given.parts:
        measured |= tables("habitd", ((o.rule, o) for o in with_habitd(rules, given)), obeying)
    if "absorbed" in given.parts:
        cycles = ((cycle["trials"][0].rule, cycle) for cycle in with_adapter(rules, given))
        measured |= tables("absorbed", cycles, absorbing)
    if "peer" in given.parts:
        measured |= tables("peer", ((o.rule, o) for o in with_peer(rules, given)), obeying)
    if not measured:
        sys.exit("none of those rules is marked `absorb`")
    headlines = {
        name: value
        for part, names in HEADLINES.items()
        for name, value in measured.get(part, {}).items()
        if name in names
    }
    if given.json:
        print_json(measured, headlines)
    else:
        print_table(measured)


if __name__ == "__main__":
    main()
