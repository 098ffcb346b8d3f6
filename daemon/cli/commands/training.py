"""Commands that train, measure and manage adapters."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from habitd.daemon.agent.payloads import ARMS
from habitd.daemon.cli import batches, jobs
from habitd.daemon.cli.formats.private import private
from habitd.daemon.cli.options import (
    AgentName,
    AsJson,
    Encoding,
    Expected,
    Fields,
    Input,
    Limit,
    Minutes,
    call,
    read_rows,
    show,
    with_progress,
)
from habitd.daemon.cli.terminal import note_rejections, say, say_json, table
from habitd.daemon.learning.results import CalibrationResult, CycleResult, PracticeResult
from habitd.daemon.server.http import requests
from habitd.daemon.tasks.formats.columns import Columns
from habitd.store.errors import HabitError

ALL_ARMS = ",".join(ARMS)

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
    quick: Annotated[
        bool, typer.Option("--quick", help="Train only the encoder: a minute or two.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run one cycle now: train an encoder and an adapter, and serve what passes the gate."""
    if estimate:
        cost = call(context, requests.EstimateTraining(agent=agent, minutes=minutes))
        show(cost.model_dump(), as_json, jobs.describe_estimate(cost))
        return
    cycle = jobs.run(
        context, requests.Train(agent=agent, minutes=minutes, quick=quick), CycleResult
    )
    show(cycle.model_dump(), as_json, *jobs.describe_cycle(cycle))


@commands.command()
def practice(
    context: typer.Context,
    agent: AgentName,
    minutes: Minutes = None,
    train: Annotated[bool, typer.Option(help="Run a cycle in the minutes that are left.")] = True,
    as_json: AsJson = False,
) -> None:
    """Explore a sandbox, invent tasks there, and train on them."""
    request = requests.Practise(agent=agent, minutes=minutes, train=train)
    result = jobs.run(context, request, PracticeResult)
    report = result.tasks.model_dump() | result.cycle.model_dump()
    show(report, as_json, *jobs.describe_practice(result))


@commands.command("eval")
def evaluate(
    context: typer.Context,
    agent: AgentName,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="Examples: CSV, TSV, xlsx, JSON or JSON Lines."),
    ] = None,
    holdout: Annotated[
        bool, typer.Option("--holdout", help="Score the agent's own held-out tasks, with no file.")
    ] = False,
    limit: Limit = None,
    input: Input = None,
    fields: Fields = False,
    expected: Expected = None,
    encoding: Encoding = None,
    arms: Annotated[str, typer.Option(help="Which to score, with commas between.")] = ALL_ARMS,
    save: Annotated[
        Path | None, typer.Option(help="Write each row's scores here, as JSON Lines.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score an agent on a file, or on its held-out tasks. It learns nothing from this."""
    if holdout == bool(file):
        raise typer.BadParameter("give either a FILE or --holdout")
    names = [name.strip() for name in arms.split(",")]
    if unknown := [name for name in names if name not in ARMS]:
        raise HabitError(f'unknown arm "{unknown[0]}": the arms are {", ".join(ARMS)}')
    chosen = sorted((arm for arm in ARMS if arm in names), key=names.index)
    columns = Columns(input, expected, subject="", fields=fields)
    examples = read_rows(file, limit, columns, encoding) if file else None
    if save:
        private(save)  # fail now, not after the scoring
    report, details = with_progress(
        context,
        lambda client, bar: (
            batches.evaluate(client, agent, examples, chosen, bar)
            if examples
            else batches.evaluate_held_out(client, agent, limit, chosen, bar)
        ),
    )
    if save:
        save.write_text("".join(f"{json.dumps(detail)}\n" for detail in details))
    note_rejections(report["errors"])
    if as_json:
        say_json(report)
        return
    arm_table(report)
    if labels := report["arms"][chosen[-1]]["labels"]:
        say("")
        label_table(chosen[-1], labels)


def arm_table(report: dict[str, Any], *, costs: bool = True) -> None:
    """Under a metric that gives only 0 or 1, its mean is `correct`, and so is shown once."""
    metric, rows = report["metric"], report["rows"]
    by = "" if metric == "exact" else f" by {metric}"
    columns = {f"correct of {rows}{by}": "{correct:.3f}", "95% interval": "{low:.3f} to {high:.3f}"}
    if metric in ("field_f1", "chrf"):
        columns = {
            f"mean {metric}": "{mean:.3f}",
            "95% interval": "{mean_low:.3f} to {mean_high:.3f}",
            f"correct of {rows}": "{correct:.3f}",
        }
    if costs:
        columns |= {"median ms": "{p50_ms:.0f}", "prompt tokens": "{prompt_tokens:.0f}"}
    cells, arms = columns.values(), report["arms"].items()
    table(("arm", *columns), ((name, *(c.format(**arm) for c in cells)) for name, arm in arms))


def label_table(arm: str, labels: dict[str, dict[str, Any]]) -> None:
    """The weakest label comes first."""

    def share(value: float | None) -> str | None:
        return None if value is None else f"{value:.2f}"

    table(
        (f"label ({arm})", "rows", "correct", "precision", "most often mistaken for"),
        (
            (name, one["rows"], share(one["correct"]), share(one["precision"]), one["mistaken_for"])
            for name, one in sorted(labels.items(), key=lambda item: item[1]["correct"])
        ),
    )


@commands.command()
def calibrate(context: typer.Context, agent: AgentName, as_json: AsJson = False) -> None:
    """Make `confidence` the chance of being right, on held-out tasks. Each cycle does this too."""
    done = jobs.run(context, requests.Calibrate(agent=agent), CalibrationResult)
    show(done.model_dump(), as_json, f"Calibrated on {done.held_out} held-out tasks.")


@adapter.command("list")
def list_(
    context: typer.Context,
    agent: AgentName,
    encoders: Annotated[bool, typer.Option("--encoders", help="List those instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Every adapter that was trained, and what the gate made of it."""
    adapters = call(context, requests.ListAdapters(agent=agent, encoders=encoders))
    if as_json or not adapters:
        kind = "encoder" if encoders else "adapter"
        show(adapters, as_json, f"{agent} has no {kind} yet: `habitd train {agent}` makes one.")
        return
    lines = []
    for one in adapters:
        state = "serving" if one["serving"] else one["state"]
        created = f"{datetime.fromtimestamp(one['created']):%Y-%m-%d %H:%M}"
        lines.append((one["adapter"], state, created, one["parent"], one["tasks"], one["reason"]))
    table(("adapter", "state", "created", "parent", "tasks", "gate"), lines)


@adapter.command()
def gate(context: typer.Context, agent: AgentName, as_json: AsJson = False) -> None:
    """Test an adapter whose gate was cut short, and serve it if it passes."""
    cycle = jobs.run(context, requests.Gate(agent=agent), CycleResult)
    show(cycle.model_dump(), as_json, *jobs.describe_cycle(cycle))


@adapter.command()
def rollback(context: typer.Context, agent: AgentName, as_json: AsJson = False) -> None:
    """Withdraw the adapter and the encoder that the last cycle put in service."""
    done = call(context, requests.RollBack(agent=agent))
    now = done["adapter"] or "the base model"
    show(done, as_json, f"Withdrew {done['rolled_back']}; {agent} runs on {now}.")
