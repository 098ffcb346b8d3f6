"""Commands that set habitd up, and check that it can run."""

import asyncio
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from habitd.daemon.cli.install import MOSQUITTO, write_config
from habitd.daemon.cli.options import AsJson, GlobalOptions, settings, show
from habitd.daemon.cli.terminal import note
from habitd.daemon.config.load import SYSTEM_CONFIG, find, named, users_own
from habitd.daemon.config.schema import Preset
from habitd.store.errors import HabitError, NotFound

commands = typer.Typer()
service = typer.Typer(no_args_is_help=True, help="Run habitd under systemd.")
commands.add_typer(service, name="service")


@commands.command()
def init(
    context: typer.Context,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="Yours: mqtt[s]://USER:PASSWORD@HOST:PORT.")
    ] = None,
    mosquitto: Annotated[
        bool, typer.Option("--mosquitto", help="Use a Mosquitto here, and write its settings too.")
    ] = False,
    preset: Annotated[Preset, typer.Option(help="The size of the model.")] = Preset.cpu,
    system: Annotated[bool, typer.Option("--system", help="Write to /etc/habitd.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a config. Without an option, it uses the embedded broker."""
    options: GlobalOptions = context.obj
    given = None if system and not options.config else named(options.config)
    path = (given or (SYSTEM_CONFIG if system else users_own())).absolute()
    url = broker or (MOSQUITTO if mosquitto else "embedded")
    written = write_config(path, url, options.data_dir, preset, mosquitto=mosquitto)
    steps = [f"Declare your agents in {path}, and then run `habitd doctor`."]
    if mosquitto:
        copy = shlex.join(["cp", str(written[-1]), "/etc/mosquitto/conf.d/habitd.conf"])
        steps.insert(0, f"As root: {copy} && systemctl restart mosquitto")
    _show_written(written, steps, as_json)


@commands.command()
def doctor(context: typer.Context, as_json: AsJson = False) -> None:
    """Try the model, the broker, the disk, the device and the adapters, and say what to do."""
    from habitd.daemon.cli.doctor import Check, Doctor

    try:
        doctor = Doctor(settings(context))
    except HabitError as error:
        checks = [Check("config", False, str(error), "Mend that file, or run `habitd init`.")]
    else:
        checks = asyncio.run(doctor.run_checks())

    lines = []
    for check in checks:
        lines.append(f"{'ok' if check.ok else 'FAIL':<5}{check.name:<8} {check.found}")
        if check.advice:
            lines.append(f"{'':<14}{check.advice}")
    healthy = all(check.ok for check in checks)
    show({"ok": healthy, "checks": [*map(asdict, checks)]}, as_json, *lines)
    if not healthy:
        raise typer.Exit(1)


@service.command()
def install(
    context: typer.Context,
    user: Annotated[bool, typer.Option("--user", help="A unit of your own account.")] = False,
    into: Annotated[Path | None, typer.Option(help="Write to this folder instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a hardened unit for this installation and this config."""
    from habitd.daemon.cli.install import install_units

    options: GlobalOptions = context.obj
    if not (path := find(options.config)):
        raise NotFound(f"there is no config yet: run `habitd init{'' if user else ' --system'}`")
    if options.data_dir:
        raise HabitError(f"a service takes its data_dir from {path}: set it there")
    done = install_units(settings(context), path.absolute(), user=user, into=into)
    for warning in done.warnings:
        note(f"Note: {warning}")
    _show_written(done.files, ["To start it:", *(f"  {one}" for one in done.commands)], as_json)


def _show_written(written: list[Path], steps: list[str], as_json: bool) -> None:
    lines = [*(f"Wrote {path}" for path in written), *steps]
    show({"files": [*map(str, written)]}, as_json, *lines)
