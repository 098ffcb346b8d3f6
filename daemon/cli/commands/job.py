"""Commands that send a cycle's training to another machine.

Files pass through the data folder, the only place that a hardened daemon can read and write.
"""

import asyncio
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from habitd.daemon.cli import jobs
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.options import (
    AgentName,
    AsJson,
    Minutes,
    settings,
    show,
    with_progress,
)
from habitd.daemon.cli.terminal import Bar
from habitd.daemon.config.job import (
    ADAPTER,
    GGUF,
    MODEL,
    RESULT,
    JobReceipt,
    read_bundle_file,
)
from habitd.daemon.config.schema import Model
from habitd.daemon.learning.results import CycleResult, ExportResult
from habitd.daemon.server.http import requests
from habitd.store import adapters
from habitd.store.errors import Conflict, HabitError
from habitd.store.folder import Folder

commands = typer.Typer()
job = typer.Typer(help="Train on another machine.", no_args_is_help=True)
commands.add_typer(job, name="job")


@job.command()
def export(
    context: typer.Context,
    agent: AgentName,
    folder: Annotated[Path, typer.Argument(help="A new or empty one.")],
    minutes: Minutes = None,
    with_models: Annotated[
        bool, typer.Option("--with-models", help="For a machine that cannot download them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a cycle's job, for `python -m habitd.train FOLDER`.

    It holds your examples, and a copy of the agent's database if it has one.
    """
    config = settings(context)
    data = Folder(config.data_dir)
    data.check_outside(folder)
    if folder.exists() and any(folder.iterdir()):
        raise Conflict(f"{folder} is not empty")

    async def work(client: DaemonClient, bar: Bar) -> ExportResult:
        with _transit_folder(data, agent) as transit:
            request = requests.ExportJob(agent=agent, minutes=minutes, folder=transit.name)
            done = await jobs.follow(client, request, ExportResult, bar)
            try:
                await asyncio.to_thread(shutil.copytree, transit, folder, dirs_exist_ok=True)
            except OSError:  # a full disk, or an erasure that has taken the files
                shutil.rmtree(folder, ignore_errors=True)
                raise
        return done

    done = with_progress(context, work)
    _add_models(config.model, folder, always=with_models)
    also = ", and a copy of the database" if done.database else ""
    wrote = f"Wrote {done.examples} examples{also}."
    show(done.model_dump(), as_json, f"{wrote} Elsewhere, run: python -m habitd.train {folder}")


@job.command("import")
def import_(
    context: typer.Context,
    agent: AgentName,
    folder: Annotated[Path, typer.Argument(help="The job's, or the `adapter` folder in it.")],
    as_json: AsJson = False,
) -> None:
    """Take in the adapter of an exported job, and serve it if it passes the gate."""
    source = folder / ADAPTER if (folder / ADAPTER).is_dir() else folder
    if not (source / RESULT).is_file():
        raise HabitError(f"{folder} has no trained adapter: `python -m habitd.train` makes one")
    read_bundle_file(JobReceipt, source / RESULT)

    async def work(client: DaemonClient, bar: Bar) -> CycleResult:
        with _transit_folder(Folder(settings(context).data_dir), agent) as transit:
            for name in (RESULT, adapters.WEIGHTS, adapters.SETTINGS):
                await asyncio.to_thread(shutil.copyfile, source / name, transit / name)
            request = requests.ImportJob(agent=agent, folder=transit.name)
            return await jobs.follow(client, request, CycleResult, bar)

    cycle = with_progress(context, work)
    show(cycle.model_dump(), as_json, *jobs.describe_cycle(cycle))


@contextmanager
def _transit_folder(data: Folder, agent: str) -> Iterator[Path]:
    data.make_private()
    (own := data.transit / Path(agent).name).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=own) as name:
        yield Path(name)


def _add_models(model: Model, folder: Path, *, always: bool) -> None:
    """Copies models into the job. A local model always goes, as it cannot be downloaded."""
    from habitd.daemon.models import download

    if always or Path(model.base).is_absolute():
        source = download.weights(model.base)
        _copy(source, folder / MODEL, "*.json", "*.jinja", "model*.safetensors")
    if model.gguf:
        shutil.copyfile(model.gguf, folder / GGUF)


def _copy(source: Path, target: Path, *patterns: str) -> None:
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
