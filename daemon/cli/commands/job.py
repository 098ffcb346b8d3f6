"""Commands that send a cycle's training to another machine.

Files pass through the data folder, the only place that a hardened daemon can read and write.
"""

import asyncio
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from habitd.daemon.cli import jobs
from habitd.daemon.cli.client import DaemonClient
from habitd.daemon.cli.options import AgentName, AsJson, Minutes, settings, show, through_core
from habitd.daemon.cli.terminal import progress, say
from habitd.daemon.config.job import (
    ADAPTER,
    EMBEDDER,
    GGUF,
    MODEL,
    RESULT,
    JobReceipt,
    read_bundle_file,
)
from habitd.daemon.config.schema import Model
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

    async def work(client: DaemonClient) -> dict[str, Any]:
        with _hatch(data, agent) as hatch:
            await client.control("ship", agent=agent, minutes=minutes, hatch=hatch.name)
            done: dict[str, Any] = (await jobs.verdict(client, agent, bar))["job"]
            try:
                await asyncio.to_thread(shutil.copytree, hatch, folder, dirs_exist_ok=True)
            except OSError:  # a full disk, or an erasure that has taken the files
                shutil.rmtree(folder, ignore_errors=True)
                raise
        return done

    with progress() as bar:
        done = through_core(context, work)
        _add_models(config.model, folder, always=with_models, retriever=done["retriever"])
    also = ", and a copy of the database" if done["database"] else ""
    told = (
        f"Wrote {done['examples']} examples{also}. Elsewhere, run: python -m habitd.train {folder}"
    )
    show(done, as_json, lambda _: say(told))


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

    async def work(client: DaemonClient) -> dict[str, Any]:
        with _hatch(Folder(settings(context).data_dir), agent) as hatch:
            for name in (RESULT, adapters.WEIGHTS, adapters.SETTINGS, adapters.RETRIEVER):
                if name != adapters.RETRIEVER or (source / name).exists():
                    await asyncio.to_thread(shutil.copyfile, source / name, hatch / name)
            return await jobs.gated(client, "take_back", agent, bar, hatch=hatch.name)

    with progress() as bar:
        verdict = through_core(context, work)
    show(verdict, as_json, lambda verdict: say(jobs.describe_verdict(verdict)))


@contextmanager
def _hatch(data: Folder, agent: str) -> Iterator[Path]:
    data.make_private()
    (own := data.transit / Path(agent).name).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=own) as name:
        yield Path(name)


def _add_models(model: Model, folder: Path, *, always: bool, retriever: bool) -> None:
    """One that is a folder here cannot be downloaded there, so it always goes along."""
    from habitd.daemon.models import download, embedder

    if always or Path(model.base).is_absolute():
        source = download.weights(model.base)
        _copy(source, folder / MODEL, "*.json", "*.jinja", "model*.safetensors")
    if retriever and (always or Path(model.embedder).is_absolute()):
        names = (embedder.GRAPH, embedder.TOKENIZER, embedder.SHAPE)
        _copy(embedder.files(model.embedder), folder / EMBEDDER, *names)
    if model.gguf:
        shutil.copyfile(model.gguf, folder / GGUF)


def _copy(source: Path, target: Path, *patterns: str) -> None:
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
