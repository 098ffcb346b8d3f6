"""What the commands share: options, the way to the core, and output."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from habitd.daemon.cli.client import DaemonClient, session
from habitd.daemon.cli.terminal import Bar, if_stopped, note, progress, say, say_json
from habitd.daemon.config.load import load
from habitd.daemon.config.schema import Config
from habitd.daemon.server.http.requests import Request
from habitd.daemon.tasks.formats import rows
from habitd.daemon.tasks.formats.columns import Columns
from habitd.store.errors import HabitError

T = TypeVar("T")


def _positive(minutes: float | None) -> float | None:
    if minutes is not None and not 0 < minutes < float("inf"):
        raise typer.BadParameter("must be more than 0")
    return minutes


def _agents(context: typer.Context, incomplete: str) -> list[str]:
    try:
        named = context.find_root().params.get("config")
        return [n for n in load(named and Path(named)).agents if n.startswith(incomplete)]
    except HabitError:
        return []


AgentName = Annotated[
    str, typer.Argument(metavar="AGENT", help="An agent of the config.", autocompletion=_agents)
]
TaskId = Annotated[str, typer.Argument(help="The task's id, or `last` for the latest answer.")]
RowsFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="Examples: CSV, TSV, xlsx, JSON or JSON Lines.")
]
Input = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="The column of the tasks. Repeat it to join several."),
]
Fields = Annotated[
    bool, typer.Option("--fields", help="Keep the --input columns as the task's named fields.")
]
Expected = Annotated[str | None, typer.Option(metavar="COLUMN", help="That of the right answers.")]
Subject = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Whose data a row is; '' for no column.")
]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The file's, such as cp1250. Else it is detected."),
]
Limit = Annotated[int | None, typer.Option(min=1, help="Use only the first rows.")]
Minutes = Annotated[
    float | None,
    typer.Option(callback=_positive, help="The time budget. The gate takes its own time."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]


@dataclass(frozen=True)
class GlobalOptions:
    """The options that come before the command."""

    config: Path | None
    data_dir: Path | None


def settings(context: typer.Context) -> Config:
    options: GlobalOptions = context.obj
    return load(options.config, options.data_dir)


def read_rows(file: Path, limit: int | None, columns: Columns, encoding: str | None) -> rows.Rows:
    """Reads a file of examples, and says how it was read."""
    with if_stopped(lambda: "No row was kept."):
        examples = rows.read(file, limit, columns, encoding)
    for notice in examples.notices:
        note(notice)
    return examples


def through_core(
    context: typer.Context,
    work: Callable[[DaemonClient], Awaitable[T]],
    *,
    rebuilding: bool = False,
) -> T:
    async def run() -> T:
        async with session(settings(context), rebuilding=rebuilding) as client:
            return await work(client)

    return asyncio.run(run())


def call(context: typer.Context, request: Request[T]) -> T:
    return through_core(context, lambda client: client.call(request))


def with_progress(context: typer.Context, work: Callable[[DaemonClient, Bar], Awaitable[T]]) -> T:
    with progress() as bar:
        return through_core(context, lambda client: work(client, bar))


def show(value: object, as_json: bool, *lines: str) -> None:
    """Prints the value as JSON, or else the lines."""
    if as_json:
        say_json(value)
    else:
        say("\n".join(lines))
