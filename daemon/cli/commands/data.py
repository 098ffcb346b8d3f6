"""Commands that look after the data folder."""

import asyncio
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, TextIO

import typer

from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.options import AsJson, settings, show, through_core
from habitd.daemon.cli.terminal import progress, say
from habitd.daemon.config.agent import SQLITE
from habitd.daemon.server.http import requests
from habitd.store import backup as backups
from habitd.store import verify as checks
from habitd.store.backup import entries
from habitd.store.errors import NotFound
from habitd.store.folder import Folder

commands = typer.Typer()

Archive = Annotated[Path, typer.Argument(metavar="FILE", help="A zip file.")]
LISTED = 10
POLL_SECONDS = 0.25


@commands.command()
def forget(
    context: typer.Context,
    subject: Annotated[
        list[str] | None, typer.Option(help="Every task that was sent with it. Can be repeated.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="One task.")] = None,
    memory: Annotated[str | None, typer.Option(help="A note, or a trajectory's task.")] = None,
    expired: Annotated[bool, typer.Option("--expired", help="All past retention.days.")] = False,
    unused: Annotated[
        bool, typer.Option("--unused", help="What --agent cannot use since the config changed.")
    ] = False,
    agent: Annotated[str | None, typer.Option(help="Look only at this agent.")] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help="A rule of yours that came of them. Can be repeated."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Erase without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase a person's data, and all that was learnt from it."""
    if [subject, id, memory, expired or None, unused or None].count(None) != 4:
        raise typer.BadParameter(
            "give just one of --subject, --id, --memory, --expired and --unused"
        )
    if expired and agent:
        raise typer.BadParameter("--expired is for all agents, and takes no --agent")
    named = requests.Forget(agent=agent, subjects=subject, id=id, memory=memory, keep=keep or [])
    request: requests.Request[requests.ErasurePlan] = requests.ForgetExpired() if expired else named
    if unused:
        if not agent:
            raise typer.BadParameter("--unused needs --agent")
        request = requests.ForgetUnused(agent=agent)

    async def work(client: DaemonClient) -> requests.ErasurePlan:
        if not yes:
            plan = await _follow(client, request)
            if not (plan["agents"] and sys.stdin.isatty()) or as_json:
                return plan
            say(_describe(plan))
            await asyncio.to_thread(typer.confirm, "Erase all this for good?", abort=True)
        return await _follow(client, request.model_copy(update={"confirm": True}))

    _existing(context)
    done = through_core(context, work)
    if not done["agents"]:
        such = "is that old" if expired else "is unused" if unused else "has that subject"
        outcome = f"No task {such}, so nothing was erased."
    elif done["erased"]:
        outcome = f"{_describe(done)}\nAll this is erased. Backups and exports still hold it."
    else:
        outcome = f"{_describe(done)}\nNothing was erased: add --yes to erase all this."
    show(done, as_json, outcome)


async def _follow(
    client: DaemonClient, request: requests.Request[requests.ErasurePlan]
) -> requests.ErasurePlan:
    """Sends the request, and shows its progress until the reply comes."""
    reply = asyncio.create_task(client.call(request))
    with progress() as bar:
        while not (await asyncio.wait([reply], timeout=POLL_SECONDS))[0]:
            if state := await client.call(requests.GetErasure()):
                bar(state.stage, state.done)
    return reply.result()


def _describe(plan: requests.ErasurePlan) -> str:
    def some(ids: list[str]) -> str:
        more = ", ..." if ids[LISTED:] else ""
        return f"{len(ids)} ({', '.join(ids[:LISTED])}{more})" if ids else "0"

    return "\n".join(
        f"Of {agent}:\n"
        f"  tasks: {some(scope['tasks'])}\n"
        f"  observations: {scope['observations']}\n"
        f"  memories: {scope['memories']}\n"
        f"  invented tasks: {scope['invented']}\n"
        f"  answers to other tasks that repeat them: {some(scope['answers'])}\n"
        f"  exported jobs, whose copies you must delete: {len(scope['jobs'])}\n"
        f"  adapters: {some(scope['adapters'])}"
        + ("; the daemon will train a new one" if scope["retrain"] else "")
        + "".join(
            f"\n  your rule {id}, unless you add `--keep {id}`: {rule}"
            for id, rule in scope["rules"].items()
        )
        for agent, scope in plan["agents"].items()
    )


@commands.command()
def backup(context: typer.Context, file: Archive, as_json: AsJson = False) -> None:
    """Copy the log and the adapters into one file, even while the daemon serves."""
    _show_findings(backups.back_up(_existing(context), file), file, as_json)


@commands.command()
def restore(
    context: typer.Context,
    file: Archive,
    replace: Annotated[bool, typer.Option("--replace", help="Discard the present log.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make the data folder from a backup. The daemon must be stopped."""
    config = settings(context)
    acting = [name for name, spec in config.agents.items() if {*(spec.execute or ())} - {SQLITE}]
    restoring = backups.restore(file, Folder(config.data_dir), replace=replace, acting=acting)
    _show_findings(asyncio.run(restoring), config.data_dir, as_json)


def _show_findings(findings: checks.Findings, copy: Path, as_json: bool) -> None:
    summary = f"{copy} holds {findings.events} verified events."
    show(asdict(findings), as_json, summary, *findings.problems)
    if findings.problems:
        raise typer.Exit(1)


@commands.command()
def export(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="Else standard output.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write the whole log as JSON Lines."""
    folder = _existing(context)
    if not file:
        _write(entries(folder), sys.stdout, as_array=as_json)
        return
    folder.check_outside(file)
    file.touch(mode=0o600)
    if file.is_file():  # and no pipe or device
        file.chmod(0o600)
    with file.open("w", encoding="utf-8") as out:
        events = _write(entries(folder), out, as_array=False)
    show({"events": events}, as_json, f"{file} holds {events} events.")


def _write(entries: Iterable[object], out: TextIO, *, as_array: bool) -> int:
    count = 0
    for count, entry in enumerate(entries, 1):
        print(("," if count > 1 else "[") * as_array + json.dumps(entry), file=out)
    out.write(("]\n" if count else "[]\n") * as_array)
    return count


@commands.command()
def verify(context: typer.Context, as_json: AsJson = False) -> None:
    """Check the log's hash chain, the views and the adapter files."""
    folder = _existing(context)
    findings = checks.verify(folder)
    lines = findings.problems or [f"{folder.root} is whole: {findings.events} events verified."]
    show({"ok": not findings.problems, **asdict(findings)}, as_json, *lines)
    if findings.problems:
        raise typer.Exit(1)


@commands.command()
def rebuild(context: typer.Context, as_json: AsJson = False) -> None:
    """Make the views and LanceDB anew from the log."""
    _existing(context)
    done = through_core(context, lambda client: client.call(requests.Rebuild()), rebuilding=True)
    show(done, as_json, "Rebuilt {interactions} interactions from {events} events.".format(**done))


def _existing(context: typer.Context) -> Folder:
    folder = Folder(settings(context).data_dir)
    if not folder.log.exists():
        raise NotFound(f"there is no log in {folder.root}")
    return folder
