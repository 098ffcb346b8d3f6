"""Commands that evolve an agent's knowledge, and export and import it."""

from pathlib import Path
from typing import Annotated, Any

import typer

from habitd.daemon.cli import jobs
from habitd.daemon.cli.batches import CHUNK
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.formats import knowledge as files
from habitd.daemon.cli.formats import skills
from habitd.daemon.cli.options import (
    AgentName,
    AsJson,
    Minutes,
    call,
    show,
    through_core,
)
from habitd.daemon.cli.terminal import note, table
from habitd.daemon.learning.results import EvolutionResult
from habitd.daemon.server.http import requests
from habitd.store.errors import HabitError

commands = typer.Typer()
knowledge = typer.Typer(help="An agent's tips, skills and tools as a whole.", no_args_is_help=True)
commands.add_typer(knowledge, name="knowledge")

File = Annotated[Path, typer.Argument(metavar="FILE", help="A JSON file of knowledge.")]


@commands.command()
def evolve(
    context: typer.Context, agent: AgentName, minutes: Minutes = None, as_json: AsJson = False
) -> None:
    """Write notes on the agent's mistakes, and adopt those that are shown to help."""
    result = jobs.run(context, requests.Evolve(agent=agent, minutes=minutes), EvolutionResult)
    show(result.model_dump(), as_json, *jobs.describe_evolution(result))


@knowledge.command("list")
def list_(context: typer.Context, agent: AgentName, as_json: AsJson = False) -> None:
    """Its versions, and what each changed."""
    versions = call(context, requests.ListVersions(agent=agent))
    if as_json or not versions:
        hint = f"{agent} has adopted nothing yet: `habitd evolve {agent}` looks for what helps."
        show(versions, as_json, hint)
        return
    rows = (
        (v["version"], v["cause"], v["adapter"], _ids(v["adopted"]), _ids(v["archived"]))
        for v in versions
    )
    table(("version", "cause", "adapter", "adopted", "archived"), rows)


@knowledge.command()
def export(
    context: typer.Context,
    agent: AgentName,
    file: File,
    as_skills: Annotated[
        bool, typer.Option("--skills", help="FILE is a new folder, for SKILL.md folders.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write it to a file. That holds the tasks which the notes came from."""
    notes = call(context, requests.ExportNotes(agent=agent))
    count = (skills.write if as_skills else files.write)(file, notes)
    show({"exported": count}, as_json, f"Wrote {count} notes to {file}.")


@knowledge.command("import")
def import_(context: typer.Context, agent: AgentName, file: File, as_json: AsJson = False) -> None:
    """Add the knowledge in a file. It counts at once."""
    notes = files.read(file)
    report = through_core(context, lambda client: _import_notes(client, agent, notes))
    for fault in report["errors"]:
        note("note {note}: {error}".format(**fault))
    line = "Imported {imported} notes; {duplicates} were known, and {rejected} rejected."
    show(report, as_json, line.format(**report))


async def _import_notes(client: DaemonClient, agent: str, notes: list[Any]) -> dict[str, Any]:
    imported, duplicates, errors = 0, 0, []
    for start in range(0, max(len(notes), 1), CHUNK):
        chunk = notes[start : start + CHUNK]
        counts = await client.call(requests.ImportNotes(agent=agent, notes=chunk))
        imported += counts["imported"]
        duplicates += counts["duplicates"]
        errors += [{"note": start + n + 1, "error": e} for n, e in counts["errors"].items()]
    if notes and len(errors) == len(notes):
        raise HabitError("no note is usable; note {note}: {error}".format(**errors[0]))
    return {
        "imported": imported,
        "duplicates": duplicates,
        "rejected": len(errors),
        "errors": errors,
    }


def _ids(ids: list[str] | None) -> str:
    return " ".join(ids or ())
