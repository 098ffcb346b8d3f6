"""The entry point."""

import io
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from habitd.daemon.cli.commands import (
    data,
    files,
    job,
    knowledge,
    mcp,
    memory,
    operate,
    rename,
    setup,
    teach,
    training,
)
from habitd.daemon.cli.options import GlobalOptions
from habitd.daemon.cli.terminal import note, say, say_json
from habitd.daemon.logs import start_logging
from habitd.store.errors import HabitError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for module in (operate, teach, memory, training, job, knowledge, files, data, rename, setup, mcp):
    app.add_typer(module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"habitd {version('habitd')}")
        raise typer.Exit


@app.callback()
def habitd(
    context: typer.Context,
    config: Annotated[
        Path | None, typer.Option(help="Else $HABITD_CONFIG, your config folder, then /etc/habitd.")
    ] = None,
    data_dir: Annotated[Path | None, typer.Option(help="Overrides the config's data_dir.")] = None,
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """An always-on local agent that gets better at your work."""
    context.obj = GlobalOptions(config, data_dir)
    start_logging()


def main() -> None:
    # What the locale cannot spell is escaped, as Python does on standard error.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="habitd")
    except (HabitError, OSError) as error:
        note(f"habitd: {error}")
        if "--json" in sys.argv:
            say_json({"error": str(error)})
        sys.exit(1)
