"""Commands that carry what was taught over to a new name."""

from typing import Annotated

import typer

from habitd.daemon.cli.options import AgentName, AsJson, call, show
from habitd.daemon.server.http import requests

commands = typer.Typer()
rename = typer.Typer(
    help="Keep what was taught under a new name. Edit the config and reload the daemon first.",
    no_args_is_help=True,
)
commands.add_typer(rename, name="rename")

Old = Annotated[str, typer.Argument(metavar="OLD", help="The name that the config had.")]
New = Annotated[str, typer.Argument(metavar="NEW", help="The name that it has now.")]


@rename.command()
def agent(context: typer.Context, old: Old, new: New, as_json: AsJson = False) -> None:
    """Give an agent's tasks, memories and adapters to its new name."""
    done = call(context, requests.RenameAgent(old=old, new=new))
    show(done, as_json, f"{new} now has the {done['tasks']} tasks of {old}, and all it learnt.")


@rename.command()
def label(
    context: typer.Context, agent: AgentName, old: Old, new: New, as_json: AsJson = False
) -> None:
    """Rename a label or a tool in all that an agent was taught, or merge it into another."""
    done = call(context, requests.RenameLabel(agent=agent, old=old, new=new))
    lines = [f"{done['tasks']} tasks of {agent} now have {new} in place of {old}."]
    if adapters := ", ".join(done["rolled_back"]):
        lines += [
            f"Rolled back, as they learnt the old name: {adapters}."
            f" The daemon trains a new adapter, as does `habitd train {agent}`."
        ]
    show(done, as_json, *lines)
