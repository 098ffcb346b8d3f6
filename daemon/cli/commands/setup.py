"""Commands that set habitd up, and check that it can run."""

import asyncio
import shlex
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from habitd.daemon.cli.install import MOSQUITTO, write_config
from habitd.daemon.cli.options import (
    AsJson,
    Encoding,
    Fields,
    GlobalOptions,
    Input,
    Subject,
    settings,
    show,
)
from habitd.daemon.cli.terminal import note
from habitd.daemon.config.agent import OutputKind
from habitd.daemon.config.load import SYSTEM_CONFIG, find, load, named, users_own
from habitd.daemon.config.schema import Preset
from habitd.daemon.tasks.formats.columns import Columns
from habitd.store.errors import Conflict, HabitError, NotFound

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
    file: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Examples, to make and train an agent from."),
    ] = None,
    purpose: Annotated[
        Literal["home-assistant"] | None,
        typer.Option("--for", help="Make the agent `home`, for Home Assistant's voice commands."),
    ] = None,
    language: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE", help="One that is spoken to it. By default, en and de."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="That agent's name. Else the file's.")
    ] = None,
    input: Input = None,
    fields: Fields = False,
    expected: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="That of the right answers. Several make a record."),
    ] = None,
    subject: Subject = None,
    encoding: Encoding = None,
    output: Annotated[OutputKind | None, typer.Option(help="Else it is inferred.")] = None,
    instructions: Annotated[str | None, typer.Option(help="The job, in a sentence.")] = None,
    database: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The SQLite file that the answers query.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a config. With --from, also make an agent from examples, train it and score it."""
    options: GlobalOptions = context.obj
    given = None if system and not options.config else named(options.config)
    path = (given or (SYSTEM_CONFIG if system else users_own())).absolute()
    url = broker or (MOSQUITTO if mosquitto else "embedded")
    write_new = partial(write_config, path, url, options.data_dir, preset, mosquitto=mosquitto)
    copy = ["cp", str(path.with_name("mosquitto.conf")), "/etc/mosquitto/conf.d/habitd.conf"]
    steps = [f"As root: {shlex.join(copy)} && systemctl restart mosquitto"] * mosquitto
    of_examples = (input, fields, expected, subject, encoding, output, instructions, database)
    if purpose and (file or any(of_examples)):
        raise typer.BadParameter("--for takes no examples: add them later with `habitd import`")
    if language and not purpose:
        raise typer.BadParameter("--language needs --for home-assistant")
    if not (file or purpose):
        if agent or any(of_examples):
            raise typer.BadParameter("the options about an agent or its examples need --from FILE")
        steps.append(f"Declare your agents in {path}, and then run `habitd doctor`.")
        _show_written(write_new(), steps, as_json)
        return

    from habitd.daemon.cli import answer_columns, quick_start  # slow to import

    path = path if system else (find(options.config) or path).absolute()
    if path.exists() and (url != "embedded" or preset != Preset.cpu):
        raise Conflict(f"{path} exists already: leave out --broker, --mosquitto and --preset")
    if not file:
        written, advice = _declare_a_house(path, agent or "home", language or [], write_new)
        _show_written(written, [*steps, *advice], as_json)
        return
    name = agent or quick_start.name_for(file)
    rows = answer_columns.read(
        file, Columns(input, None, subject, fields), expected or (), encoding
    )
    choices = quick_start.Choices(
        name=name, output=output, instructions=instructions, database=database
    )
    inferred, written = quick_start.declare(path, rows, choices, write_new)
    context.obj = replace(options, config=path)
    report, cycle = quick_start.teach(context, name, rows, named=bool(agent))
    command = quick_start.next_command(context.obj, name, rows)
    if not as_json:
        quick_start.print_report(report, cycle)
    made = {"files": [*map(str, written)], "agent": name, "output": inferred, "next": command}
    show(made | report, as_json, "", *steps, f"Try it, in your own words: {command}")


def _declare_a_house(
    path: Path, name: str, languages: list[str], write_new: Callable[[str], list[Path]]
) -> tuple[list[Path], list[str]]:
    """Returns the files that were written, and what the owner is to do next."""
    from habitd.daemon.cli.declaration import Declaration  # slow to import

    if path.exists() and name in load(path).agents:
        raise Conflict(f"{path} has an agent {name} already: choose another with --agent")
    written = Declaration.for_a_house(name, languages).write(path, None, write_new)
    return written, [
        "Run `habitd serve`. In Home Assistant, add the llama.cpp integration with the URL",
        f"http://{load(path).http.listen}/v1 and the model {name}, and let it control the home.",
        "From another machine, it needs `http.listen` and a token: see docs/access.md.",
    ]


@commands.command()
def doctor(
    context: typer.Context,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Instead, run a tiny cycle on the GPU, end to end.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Try the model, each upstream, the broker, disk, device and adapters, and say what to do."""
    from habitd.daemon.cli import gpu_doctor
    from habitd.daemon.cli.doctor import Check, Doctor

    try:
        config = settings(context)
    except HabitError as error:
        checks = [Check("config", False, str(error), "Mend that file, or run `habitd init`.")]
    else:
        checks = asyncio.run(gpu_doctor.run_checks(config) if gpu else Doctor(config).run_checks())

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
