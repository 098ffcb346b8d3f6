"""Finds and reads config.toml, and says what is wrong with it."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Any, get_args, get_origin

import platformdirs
from pydantic import BaseModel, ValidationError

from habitd.daemon.config.schema import Config
from habitd.daemon.text import decode
from habitd.store.errors import HabitError

SYSTEM_CONFIG = Path("/etc/habitd/config.toml")
SYSTEM_DATA = Path("/var/lib/habitd")


def named(explicit: Path | None) -> Path | None:
    path = explicit or os.environ.get("HABITD_CONFIG")
    return Path(path).expanduser() if path else None


def users_own() -> Path:
    return platformdirs.user_config_path("habitd") / "config.toml"


def find(explicit: Path | None) -> Path | None:
    return named(explicit) or next(filter(os.path.lexists, (users_own(), SYSTEM_CONFIG)), None)


def load(explicit: Path | None = None, data_dir: Path | None = None) -> Config:
    path = find(explicit)
    table = _read(path) if path else {}
    if data_dir:
        table["data_dir"] = data_dir.expanduser().absolute()
    elif path == SYSTEM_CONFIG:  # the service's folder, and not an empty one beside it
        table.setdefault("data_dir", SYSTEM_DATA)
    try:
        folder = path.absolute().parent if path else Path.cwd()
        return Config.model_validate(table, context={"folder": folder})
    except ValidationError as error:
        raise HabitError(f"{path}: {explain(error, Config)}") from None


def explain(error: ValidationError, top: type[BaseModel]) -> str:
    return "; ".join(_explain(fault, top) for fault in error.errors())


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode(path.read_bytes()))
    except OSError as error:
        raise HabitError(f"cannot read the config {path}: {error.strerror}") from None
    except ValueError as error:
        raise HabitError(f"{path} is not TOML: {error}") from None


def _explain(fault: Any, section: type[BaseModel]) -> str:
    place = [str(part) for part in fault["loc"]]
    if fault["type"] != "extra_forbidden":
        message = fault["msg"].removeprefix("Value error, ")
        return ": ".join(filter(None, (".".join(place), message)))
    path = iter(place[:-1])
    for key in path:
        kind: Any = section.model_fields[key].annotation
        if get_origin(kind) is dict:
            next(path)  # the owner's name for an agent or a toolbox
        section = next(one for one in (*get_args(kind), kind) if issubclass(one, BaseModel))
    keys = [field.alias or name for name, field in section.model_fields.items()]
    close = difflib.get_close_matches(place[-1].lower(), keys, n=1)
    listed = ", ".join(keys) or "none"
    hint = f"did you mean `{close[0]}`?" if close else f"the keys there are {listed}"
    return f"unknown key `{'.'.join(place)}`; {hint}"
