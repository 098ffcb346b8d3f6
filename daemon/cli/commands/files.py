"""Commands that read and write other programs' files."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from habitd.daemon.cli import batches
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.commands.training import adapter
from habitd.daemon.cli.formats import datasets, skills
from habitd.daemon.cli.options import (
    AgentName,
    AsJson,
    Encoding,
    Expected,
    Fields,
    Input,
    Limit,
    Subject,
    call,
    read_rows,
    settings,
    show,
    through_core,
    with_progress,
)
from habitd.daemon.cli.terminal import note_rejections, table
from habitd.daemon.server.http import requests
from habitd.daemon.tasks.formats.columns import Columns
from habitd.daemon.text import shorten
from habitd.store.errors import Conflict, HabitError

commands = typer.Typer()


@commands.command("import")
def import_(
    context: typer.Context,
    agent: AgentName,
    file: Annotated[
        Path, typer.Argument(help="CSV, TSV, xlsx, JSON, JSON Lines, or a folder of SKILL.md.")
    ],
    limit: Limit = None,
    input: Input = None,
    fields: Fields = False,
    expected: Expected = None,
    subject: Subject = None,
    encoding: Encoding = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show, and store nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Store examples as experience, without answering them."""
    if skills.is_skill_path(file):
        report = through_core(context, lambda c: _import_skills(c, agent, file, encoding, dry_run))
    else:
        examples = read_rows(file, limit, Columns(input, expected, subject, fields), encoding)
        report = with_progress(
            context, lambda c, bar: batches.import_rows(c, agent, examples, bar, dry_run=dry_run)
        )
    note_rejections(report["errors"])
    if not as_json and (preview := report.get("preview")):
        shown = ((one["line"], shorten(one["input"]), shorten(one["expected"])) for one in preview)
        table(("line", "input", "expected"), shown)
    counts = "{imported}; {duplicates} duplicates, {rejected} rejected".format(**report)
    counts += f", {report['skipped']} skipped." if report.get("skipped") else "."
    show(report, as_json, f"{'Would import' if dry_run else 'Imported'} {counts}")
    if not report["imported"] and not report["duplicates"]:
        raise typer.Exit(1)


async def _import_skills(
    client: DaemonClient, agent: str, path: Path, encoding: str | None, dry_run: bool
) -> dict[str, Any]:
    notes, errors = dict[Path, Any](), dict[Path, str]()
    for file in skills.find(path):
        try:
            notes[file] = skills.read(file, encoding)
        except HabitError as error:
            errors[file] = str(error)
    request = requests.ImportNotes(agent=agent, notes=[*notes.values()], dry_run=dry_run)
    counts = await client.call(request)
    errors |= {[*notes][place]: error for place, error in counts["errors"].items()}
    listed = [{"file": str(file), "error": error} for file, error in sorted(errors.items())]
    return {**counts, "rejected": len(listed), "errors": listed}


@commands.command()
def dataset(
    context: typer.Context,
    agent: AgentName,
    file: Path,
    format: Annotated[
        datasets.Format | None, typer.Option(help="Else csv for a .csv file, and training.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the verified answers: OpenAI's training or preference JSON Lines, or CSV."""
    if file.suffix.lower() in (".xlsx", ".xls", ".tsv"):
        raise typer.BadParameter("a dataset is .jsonl or .csv, which spreadsheets open too")
    format = format or ("csv" if file.suffix.lower() == ".csv" else "training")
    count = datasets.write(file, format, call(context, requests.ExportDataset(agent=agent)))
    show({"rows": count}, as_json, f"Wrote {count} rows to {file}.")


@adapter.command()
def export(
    context: typer.Context,
    agent: AgentName,
    folder: Annotated[Path, typer.Argument(help="A new or empty one.")],
    format: Annotated[
        Literal["peft", "gguf"], typer.Option(help="gguf is the merged model, with a Modelfile.")
    ] = "peft",
    as_json: AsJson = False,
) -> None:
    """Write the adapter in service, for other programs."""
    from habitd.daemon.cli.formats import weights

    if folder.exists() and any(folder.iterdir()):
        raise Conflict(f"{folder} is not empty")
    served = call(context, requests.GetServedAdapter(agent=agent))
    home, base = Path(served["folder"]), settings(context).model.base
    folder.mkdir(parents=True, exist_ok=True)
    if format == "peft":
        written = weights.write_peft(home, folder, base)
    else:
        written = weights.write_merged(home, folder, base, served["system"])
    done = {"adapter": served["adapter"], "files": [*map(str, written)]}
    show(done, as_json, f"Wrote {served['adapter']} to {folder}.")
