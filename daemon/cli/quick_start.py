"""`init --from`: from a file of examples to an agent that is declared, trained and scored."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from tokenizers import Tokenizer

from habitd.daemon.cli import batches, inference, jobs
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.commands.training import arm_table, label_table
from habitd.daemon.cli.declaration import Declaration
from habitd.daemon.cli.options import GlobalOptions, settings, with_progress
from habitd.daemon.cli.terminal import Bar, note, note_rejections, say
from habitd.daemon.config.agent import OutputKind
from habitd.daemon.config.load import find, load
from habitd.daemon.config.schema import Model
from habitd.daemon.learning.results import QuickStartResult
from habitd.daemon.models.coverage import MULTILINGUAL, covers
from habitd.daemon.models.download import fetch
from habitd.daemon.server.http import requests
from habitd.daemon.tasks.formats.rows import Rows
from habitd.daemon.text import abridged
from habitd.store.errors import Conflict, HabitError, NotFound, Unavailable

WEAKEST = 5  # labels that are shown
ARMS = {"served": "habitd", "neighbour": "look-up"}


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the owner said of the agent. What is None is inferred."""

    name: str
    output: OutputKind | None
    instructions: str | None
    database: Path | None


def name_for(file: Path) -> str:
    return re.sub(r"[^a-z0-9_-]+", "-", file.stem.lower())[:64].strip("_-") or "agent"


def declare(
    config: Path, rows: Rows, choices: Choices, write_new: Callable[[str, str], list[Path]]
) -> tuple[str, list[Path]]:
    """Returns the agent's output, and the files written. One that is declared stays as it is.

    `write_new` writes a first config, from an agent's table and an embedder.
    """
    if not rows.good:
        causes = (f"line {line}: {cause}" for line, cause in sorted(rows.bad.items()))
        raise HabitError(f"no row is usable; {next(causes, f'all {rows.skipped} were skipped')}")
    name = choices.name
    output = choices.output or ("sql" if choices.database else inference.output_of(rows.good))
    if os.path.lexists(config) and (known := load(config).agents.get(name)):
        if known.output != output:
            raise Conflict(
                f"{config} has an agent {name} with the output {known.output}, and this file's is "
                f"{output}: choose another --agent, or pass --output {known.output}"
            )
        note(f"{config} has the agent {name} already, and stays as it is.")
        return output, []
    agent = Declaration.infer(name, rows, output, choices.instructions, choices.database)
    written = agent.write(config, rows, lambda table: write_new(table, _embedder_for(rows)))
    note(f"Wrote {', '.join(map(str, written))}, with:\n{agent.table}")
    if output == "sql" and not choices.database:
        note("With a `database` there, it would see the tables, and be graded by its results.")
    return output, written


def _embedder_for(rows: Rows) -> str:
    folder = fetch(default := Model().embedder, ["tokenizer.json"])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if covers(tokenizer, (found.row["input"] for found in rows.good)):
        return default
    note(f"The examples are not in English, so the embedder is {MULTILINGUAL}.")
    return MULTILINGUAL


def teach(
    context: typer.Context, agent: str, rows: Rows, *, named: bool
) -> tuple[dict[str, Any], list[str]]:
    """Imports, trains and scores. Returns the report, and the cycle in words.

    Unless the owner `named` the agent, one that has examples must know some of these rows.
    """

    async def work(client: DaemonClient, bar: Bar) -> tuple[dict[str, Any], list[str]]:
        taught = (await client.call(requests.Status()))["agents"].get(agent, {}).get("graded")
        if taught and not named:
            trial = await batches.import_rows(client, agent, rows, bar, dry_run=True)
            if not trial["duplicates"]:
                raise Conflict(
                    f"the agent {agent} has other examples: name a new one with --agent, or add "
                    f"these to it with --agent {agent}"
                )
        try:
            report = await batches.import_rows(client, agent, rows, bar)
        except NotFound:
            raise Unavailable(
                f"the running daemon has not read the agent {agent} yet: reload it, with SIGHUP or "
                "`systemctl reload habitd`, and run this command again"
            ) from None
        note_rejections(report["errors"])
        if not report["imported"] and not report["duplicates"]:
            raise HabitError(f"{agent} can use no row of the file")
        done = await jobs.follow(client, requests.QuickStart(agent=agent), QuickStartResult, bar)
        arms = {arm: batches.summarise(scores) for arm, scores in done.scores.items() if scores}
        metric = settings(context).agents[agent].graded_by
        counts = {"rows": len(done.scores.get("served", ())), "rows_by_folds": done.by_folds}
        scored = {"metric": metric, **counts, "arms": arms, "cycle": done.cycle.model_dump()}
        return report | scored, [*jobs.describe_cycle(done.cycle)]

    return with_progress(context, work)


def print_report(report: dict[str, Any], cycle: list[str]) -> None:
    say("Imported {imported}; {duplicates} duplicates, {rejected} rejected.".format(**report))
    say("\n".join([*cycle, ""]))
    if not (arms := report["arms"]):
        say("There are too few examples for a score.")
        return
    say(how_scored(report["rows"], report["rows_by_folds"]))
    arm_table(report | {"arms": {ARMS[name]: arm for name, arm in arms.items()}}, costs=False)
    labels = [pair for pair in arms["served"]["labels"].items() if pair[1]["correct"] < 1]
    labels.sort(key=lambda pair: (pair[1]["correct"], -pair[1]["rows"]))
    if labels:
        say("")
        label_table("weakest", dict(labels[:WEAKEST]))


def how_scored(rows: int, by_folds: int) -> str:
    said = f"{rows} rows were scored, each by what was learnt without it"
    if not by_folds:
        return f"{said}:"
    return (
        f"{said}: {rows - by_folds} by the agent as it is served, and {by_folds} by an encoder "
        "alone that learnt from a quarter fewer examples, which makes the score a little low."
    )


def next_command(options: GlobalOptions, agent: str, rows: Rows) -> str:
    """A command that asks the agent the shortest example, for the owner to reword."""
    place = [] if find(None) == options.config else ["--config", str(options.config)]
    place += ["--data-dir", str(options.data_dir)] if options.data_dir else []
    shortest = " ".join(min((found.row["input"] for found in rows.good), key=len).split())
    return shlex.join(["habitd", *place, "ask", agent, abridged(shortest.lstrip("- "), 80)])
