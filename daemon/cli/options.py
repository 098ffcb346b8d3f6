"""What every command has in common."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from habitd.daemon.cli.client import DaemonClient, session
from habitd.daemon.cli.terminal import say_json
from habitd.daemon.config.load import load
from habitd.daemon.config.schema import Config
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
RowsFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="Examples: CSV, TSV, xlsx, JSON or JSON Lines.")
]
Input = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of the tasks.")]
Expected = Annotated[str | None, typer.Option(metavar="COLUMN", help="That of the right answers.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Use only the first rows.")]
Minutes = Annotated[
    float | None,
    typer.Option(callback=_positive, help="The time budget. The gate takes its own time."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]


@dataclass(frozen=True)
class Where:
    """The options that come before the command."""

    config: Path | None
    data_dir: Path | None


def settings(context: typer.Context) -> Config:
    where: Where = context.obj
    return load(where.config, where.data_dir)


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


def show(value: T, as_json: bool, for_people: Callable[[T], None]) -> None:
    (say_json if as_json else for_people)(value)
