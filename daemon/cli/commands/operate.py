"""Commands that run the daemon and show it."""

import asyncio
from typing import Annotated

import typer

from habitd.daemon.cli.client import DaemonClient, daemon_address
from habitd.daemon.cli.options import AsJson, Minutes, settings, show, through_core
from habitd.daemon.cli.savings import describe_savings
from habitd.daemon.cli.terminal import say, say_json, table
from habitd.daemon.server.http import requests
from habitd.store.errors import HabitError
from habitd.store.folder import Folder

commands = typer.Typer()


@commands.command()
def serve(context: typer.Context) -> None:
    """Run the daemon."""
    settings(context)  # a mistake there is said before the slow imports
    from habitd.daemon.server.lifecycle import Daemon

    asyncio.run(Daemon(lambda: settings(context)).run())


@commands.command()
def page(context: typer.Context, as_json: AsJson = False) -> None:
    """Print a link to the page, which may do everything until the daemon restarts."""
    folder = Folder(settings(context).data_dir)
    if not (folder.in_use() and (address := daemon_address(folder))):
        raise HabitError("the daemon is not running: start it with `habitd serve`")
    link = "{}/#token={}".format(*address)
    show({"url": link}, as_json, link)


@commands.command()
def demo(
    context: typer.Context,
    minutes: Minutes = 3,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Stream and score only the first rows.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Watch both loops learn a small home-automation example, in a scratch folder."""
    from habitd.daemon.cli.demo import story

    report = asyncio.run(story.run(settings(context).model, minutes, limit))
    (say_json if as_json else story.print_report)(report)


@commands.command()
def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the daemon, and what each agent has learnt."""

    async def ask(client: DaemonClient) -> tuple[bool, requests.StatusReply]:
        return client.to_daemon, await client.call(requests.Status())

    running, status = through_core(context, ask)
    if as_json:
        say_json({"running": running, **status})
        return
    say(f"The daemon is {'running' if running else 'not running'}. Its model is {status['model']}.")
    say(f"{status['data_dir']} holds {status['events']} events.")
    columns = ("output", "tasks", "waiting", "graded", "memories", "held_out", "adapter")
    agents = status["agents"].items()
    table(("agent", *columns), ((name, *(agent[c] for c in columns)) for name, agent in agents))
    for name, agent in agents:
        if upstream := agent.get("upstream"):
            say("\n".join(describe_savings(name, upstream)))
        if cycle := agent["cycle"]:
            ended = cycle["error"] or (cycle["verdict"] or {}).get("reason")
            state = ended or f"{cycle['stage']}, {cycle['done']:.0%}"
            say(f"Cycle of {name}: {state}")
    for problem in status["problems"]:
        say(f"Problem: {problem}")
