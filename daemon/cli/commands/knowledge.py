"""Commands that evolve an agent's knowledge, and move it."""

from pathlib import Path
from typing import Annotated, Any

import typer

from habitd.daemon.cli import jobs
from habitd.daemon.cli.formats import knowledge as files
from habitd.daemon.cli.formats import skills
from habitd.daemon.cli.options import AgentName, AsJson, Minutes, show, through_core
from habitd.daemon.cli.terminal import note, progress, say, table

commands = typer.Typer()
knowledge = typer.Typer(help="An agent's tips, skills and tools as a whole.", no_args_is_help=True)
commands.add_typer(knowledge, name="knowledge")

File = Annotated[Path, typer.Argument(metavar="FILE", help="A JSON file of knowledge.")]


@commands.command()
def evolve(
    context: typer.Context, agent: AgentName, minutes: Minutes = None, as_json: AsJson = False
) -> None:
    """Write notes on the agent's mistakes, and adopt those that are shown to help."""
    with progress() as bar:
        report = through_core(context, lambda client: jobs.evolve(client, agent, minutes, bar))
    show(report, as_json, lambda report: say(files.describe_rounds(report)))


@knowledge.command("list")
def list_(context: typer.Context, agent: AgentName, as_json: AsJson = False) -> None:
    """Its versions, and what each changed."""

    def for_people(versions: list[dict[str, Any]]) -> None:
        if not versions:
            say(f"{agent} has adopted nothing yet: `habitd evolve {agent}` looks for what helps.")
            return
        table(
            ("version", "cause", "adapter", "adopted", "archived"),
            (
                (v["version"], v["cause"], v["adapter"], *map(_ids, (v["adopted"], v["archived"])))
                for v in versions
            ),
        )

    versions = through_core(context, lambda client: client.control("versions", agent=agent))
    show(versions, as_json, for_people)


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
    notes = through_core(context, lambda client: client.control("knowledge", agent=agent))
    count = (skills.write if as_skills else files.write)(file, notes)
    show({"exported": count}, as_json, lambda _: say(f"Wrote {count} notes to {file}."))


@knowledge.command("import")
def import_(context: typer.Context, agent: AgentName, file: File, as_json: AsJson = False) -> None:
    """Add the knowledge in a file. It counts at once."""
    notes = files.read(file)
    tally = through_core(context, lambda client: files.import_notes(client, agent, notes))
    for fault in tally["errors"]:
        note("note {note}: {error}".format(**fault))
    line = "Imported {imported} notes; {duplicates} were known, and {rejected} rejected."
    show(tally, as_json, lambda _: say(line.format(**tally)))


def _ids(ids: list[str] | None) -> str:
    return " ".join(ids or ())
