"""Commands that train, measure and manage adapters."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from habitd.daemon.agent.payloads import ARMS
from habitd.daemon.cli import batches, jobs
from habitd.daemon.cli.formats import rows
from habitd.daemon.cli.formats.columns import Columns
from habitd.daemon.cli.options import (
    AgentName,
    AsJson,
    Expected,
    Input,
    Limit,
    Minutes,
    RowsFile,
    show,
    through_core,
)
from habitd.daemon.cli.terminal import note_rejections, progress, say, table
from habitd.store.errors import HabitError

commands = typer.Typer()
adapter = typer.Typer(
    help="List, test, export or withdraw an agent's adapters.", no_args_is_help=True
)
commands.add_typer(adapter, name="adapter")


@commands.command()
def train(
    context: typer.Context,
    agent: AgentName,
    minutes: Minutes = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Only say what time and memory it would take.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run one cycle now: train an adapter, and serve it if it passes the gate."""
    if estimate:
        cost = through_core(context, lambda c: c.control("estimate", agent=agent, minutes=minutes))
        show(cost, as_json, lambda cost: say(jobs.describe_estimate(cost)))
        return
    with progress() as bar:
        verdict = through_core(context, lambda client: jobs.train(client, agent, minutes, bar))
    show(verdict, as_json, lambda verdict: say(jobs.describe_verdict(verdict)))


@commands.command()
def practice(
    context: typer.Context,
    agent: AgentName,
    minutes: Minutes = None,
    train: Annotated[bool, typer.Option(help="Run a cycle in the minutes that are left.")] = True,
    as_json: AsJson = False,
) -> None:
    """Explore a sandbox, invent tasks there, and train on them."""
    with progress() as bar:
        report = through_core(
            context, lambda client: jobs.practise(client, agent, minutes, bar, train=train)
        )
    show(report, as_json, lambda report: say(jobs.describe_practice(report)))


@commands.command("eval")
def evaluate(
    context: typer.Context,
    agent: AgentName,
    file: RowsFile,
    limit: Limit = None,
    input: Input = None,
    expected: Expected = None,
    arms: Annotated[str, typer.Option(help="Which to score, with commas between.")] = ",".join(
        ARMS
    ),
    save: Annotated[
        Path | None, typer.Option(help="Write each row's scores here, as JSON Lines.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score an agent on a file. It learns nothing from this."""

    def for_people(report: dict[str, Any]) -> None:
        table(
            ("arm", f"correct of {report['rows']}", "95% interval", "median ms", "prompt tokens"),
            (
                (
                    name,
                    f"{arm['correct']:.3f}",
                    f"{arm['low']:.3f} to {arm['high']:.3f}",
                    round(arm["p50_ms"]),
                    round(arm["prompt_tokens"]),
                )
                for name, arm in report["arms"].items()
            ),
        )

    chosen = list(dict.fromkeys(name.strip() for name in arms.split(",")))
    if strangers := [name for name in chosen if name not in ARMS]:
        raise HabitError(f'unknown arm "{strangers[0]}": the arms are {", ".join(ARMS)}')
    examples = rows.read(file, limit, Columns(input, expected))
    if save:
        save.touch()  # fail now, not after the scoring
    with progress() as bar:
        report, details = through_core(
            context, lambda client: batches.evaluate(client, agent, examples, chosen, bar)
        )
    if save:
        save.write_text("".join(f"{json.dumps(detail)}\n" for detail in details))
    note_rejections(report["errors"])
    show(report, as_json, for_people)


@commands.command()
def calibrate(context: typer.Context, agent: AgentName, as_json: AsJson = False) -> None:
    """Make `confidence` the chance of being right, on held-out tasks. Each cycle does this too."""
    with progress() as bar:
        done = through_core(context, lambda client: jobs.calibrate(client, agent, bar))
    show(done, as_json, lambda _: say(f"Calibrated on {done['held_out']} held-out tasks."))


@adapter.command("list")
def list_(context: typer.Context, agent: AgentName, as_json: AsJson = False) -> None:
    """Every adapter that was trained, and what the gate made of it."""

    def for_people(adapters: list[dict[str, Any]]) -> None:
        if not adapters:
            say(f"{agent} has no adapter yet: `habitd train {agent}` makes one.")
            return
        table(
            ("adapter", "state", "created", "parent", "tasks", "gate"),
            (
                (
                    one["adapter"],
                    "serving" if one["serving"] else one["state"],
                    f"{datetime.fromtimestamp(one['created']):%Y-%m-%d %H:%M}",
                    one["parent"],
                    one["tasks"],
                    one["reason"],
                )
                for one in adapters
            ),
        )

    show(
        through_core(context, lambda client: client.control("adapters", agent=agent)),
        as_json,
        for_people,
    )


@adapter.command()
def gate(context: typer.Context, agent: AgentName, as_json: AsJson = False) -> None:
    """Test an adapter whose gate was cut short, and serve it if it passes."""
    with progress() as bar:
        verdict = through_core(context, lambda client: jobs.gated(client, "gate", agent, bar))
    show(verdict, as_json, lambda verdict: say(jobs.describe_verdict(verdict)))


@adapter.command()
def rollback(context: typer.Context, agent: AgentName, as_json: AsJson = False) -> None:
    """Withdraw the latest adapter or retriever that came into service."""
    done = through_core(context, lambda client: client.control("rollback", agent=agent))
    now = done["adapter"] or "the base model"
    show(done, as_json, lambda _: say(f"Withdrew {done['rolled_back']}; {agent} runs on {now}."))
