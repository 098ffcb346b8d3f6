"""Commands that read and write other programs' files."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from habitd.daemon.cli import batches
from habitd.daemon.cli.commands.training import adapter
from habitd.daemon.cli.formats import datasets, knowledge, rows, skills
from habitd.daemon.cli.formats.columns import Columns
from habitd.daemon.cli.options import (
    AgentName,
    AsJson,
    Expected,
    Input,
    Limit,
    settings,
    show,
    through_core,
)
from habitd.daemon.cli.terminal import note_rejections, progress, say, table
from habitd.daemon.text import shorten
from habitd.store.errors import Conflict

commands = typer.Typer()


class Dataset(StrEnum):
    training = "training"
    preference = "preference"
    csv = "csv"


class Weights(StrEnum):
    peft = "peft"
    gguf = "gguf"


@commands.command("import")
def import_(
    context: typer.Context,
    agent: AgentName,
    file: Annotated[
        Path, typer.Argument(help="CSV, TSV, xlsx, JSON, JSON Lines, or a folder of SKILL.md.")
    ],
    limit: Limit = None,
    input: Input = None,
    expected: Expected = None,
    subject: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Whose data a row is.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show, and store nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Store examples as experience, without answering them."""

    def for_people(tally: dict[str, Any]) -> None:
        if preview := tally.get("preview"):
            shown = (
                (one["line"], shorten(one["input"]), shorten(one["expected"])) for one in preview
            )
            table(("line", "input", "expected"), shown)
        counts = "{imported}; {duplicates} duplicates, {rejected} rejected.".format(**tally)
        say(f"{'Would import' if dry_run else 'Imported'} {counts}")

    if skills.is_one(file):
        tally = through_core(
            context, lambda c: knowledge.import_skills(c, agent, file, dry_run=dry_run)
        )
    else:
        examples = rows.read(file, limit, Columns(input, expected, subject))
        with progress() as bar:
            tally = through_core(
                context, lambda c: batches.import_rows(c, agent, examples, bar, dry_run=dry_run)
            )
    note_rejections(tally["errors"])
    show(tally, as_json, for_people)
    if not tally["imported"] and not tally["duplicates"]:
        raise typer.Exit(1)


@commands.command()
def dataset(
    context: typer.Context,
    agent: AgentName,
    file: Path,
    format: Annotated[
        Dataset | None, typer.Option(help="Else csv for a .csv file, and training.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the verified answers: OpenAI's training or preference JSON Lines, or CSV."""
    if file.suffix.lower() in (".xlsx", ".xls", ".tsv"):
        raise typer.BadParameter("a dataset is .jsonl or .csv, which spreadsheets open too")
    format = format or (Dataset.csv if file.suffix.lower() == ".csv" else Dataset.training)
    taught = through_core(context, lambda client: client.control("dataset", agent=agent))
    count = datasets.write(file, format, taught["agent"], taught["lessons"])
    show({"rows": count}, as_json, lambda _: say(f"Wrote {count} rows to {file}."))


@adapter.command()
def export(
    context: typer.Context,
    agent: AgentName,
    folder: Annotated[Path, typer.Argument(help="A new or empty one.")],
    format: Annotated[
        Weights, typer.Option(help="gguf is the merged model, with a Modelfile.")
    ] = Weights.peft,
    as_json: AsJson = False,
) -> None:
    """Write the adapter in service, for other programs."""
    from habitd.daemon.cli.formats import weights

    if folder.exists() and any(folder.iterdir()):
        raise Conflict(f"{folder} is not empty")
    served = through_core(context, lambda client: client.control("served", agent=agent))
    home, base = Path(served["home"]), settings(context).model.base
    folder.mkdir(parents=True, exist_ok=True)
    if format is Weights.peft:
        written = weights.write_peft(home, folder, base)
    else:
        written = weights.write_merged(home, folder, base, served["system"])
    done = {"adapter": served["adapter"], "files": [*map(str, written)]}
    show(done, as_json, lambda _: say(f"Wrote {served['adapter']} to {folder}."))
