"""config.toml: finding it, reading it, and saying what is wrong with it."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

import platformdirs
from pydantic import BaseModel, Field, ValidationError, ValidationInfo, field_validator

from habitd.daemon.agent.job import Recipe
from habitd.daemon.agent.spec import AgentSpec, ConfigPath, Section
from habitd.daemon.agent.text import decode
from habitd.store.errors import HabitError

SYSTEM_CONFIG = Path("/etc/habitd/config.toml")
SYSTEM_DATA = Path("/var/lib/habitd")

Topic = Annotated[str, Field(pattern=r"^[^+#\x00-\x1f]+$")]


class Model(Section):
    base: str = "ibm-granite/granite-4.0-350m"
    gguf: ConfigPath | None = None
    embedder: str = "Xenova/all-MiniLM-L6-v2"
    threads: int = Field(0, ge=0)
    gpu_layers: Literal["auto"] | Annotated[int, Field(ge=0, le=10_000)] = "auto"
    timeout: float = Field(120, gt=0)

    @field_validator("base", "embedder")
    @classmethod
    def _folder_or_hub_id(cls, name: str, info: ValidationInfo) -> str:
        path: Path = (info.context or {}).get("folder", Path.cwd()) / Path(name).expanduser()
        return str(path) if path.is_dir() else name

    @property
    def served(self) -> str:
        return str(self.gguf or self.base)

    @property
    def cores(self) -> int:
        usable = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        return self.threads or min(usable or 1, 8)  # a small model gains nothing from more


class Mqtt(Section):
    url: str = "embedded"
    port: int = Field(1883, ge=1, le=65535)
    prefix: Topic = "habitd"
    protocol: Literal["5", "3.1.1"] = "5"
    reply_prefix: Topic | None = None
    keepalive: int = Field(30, ge=1, le=65535)

    @field_validator("url")
    @classmethod
    def _known_scheme(cls, url: str) -> str:
        parts = urlsplit(url)
        if url != "embedded" and not (parts.scheme in ("mqtt", "mqtts") and parts.hostname):
            raise ValueError('must be "embedded", mqtt://HOST:PORT or mqtts://HOST:PORT')
        _ = parts.port  # raises if it is not a port
        return url

    @property
    def replies_under(self) -> str:
        return f"{(self.reply_prefix or f'{self.prefix}/reply').rstrip('/')}/"


class Http(Section):
    listen: str = "127.0.0.1:8737"

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, listen: str) -> str:
        if not (found := re.fullmatch(r".+:(\d{1,5})", listen)) or int(found[1]) > 65535:
            raise ValueError("must be HOST:PORT")
        return listen


class Train(Recipe):
    after_feedback: int = Field(200, ge=0)
    every_hours: float = Field(24, ge=0)


class Config(Section):
    data_dir: ConfigPath = Field(default_factory=lambda: platformdirs.user_data_path("habitd"))
    model: Model = Model()
    mqtt: Mqtt = Mqtt()
    http: Http = Http()
    train: Train = Train()
    agents: dict[str, AgentSpec] = Field(default_factory=dict)

    @field_validator("agents")
    @classmethod
    def _names_fit_topics_and_folders(cls, agents: dict[str, AgentSpec]) -> dict[str, AgentSpec]:
        for name in agents:
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
                raise ValueError(
                    f'"{name}" must be 1 to 64 letters, digits, hyphens or underscores'
                )
        return agents


def find(explicit: Path | None) -> Path | None:
    if named := explicit or os.environ.get("HABITD_CONFIG"):
        return Path(named).expanduser()
    usual = (platformdirs.user_config_path("habitd") / "config.toml", SYSTEM_CONFIG)
    return next((path for path in usual if os.path.lexists(path)), None)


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
        faults = "; ".join(_explain(fault) for fault in error.errors())
        raise HabitError(f"{path}: {faults}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode(path.read_bytes()))
    except OSError as error:
        raise HabitError(f"cannot read the config {path}: {error.strerror}") from None
    except ValueError as error:
        raise HabitError(f"{path} is not TOML: {error}") from None


def _explain(fault: Any) -> str:
    place = [str(part) for part in fault["loc"]]
    if fault["type"] != "extra_forbidden":
        return f"{'.'.join(place)}: {fault['msg'].removeprefix('Value error, ')}"
    section: type[BaseModel] = Config
    if len(place) > 1:
        kind: Any = Config.model_fields[place[0]].annotation
        section = get_args(kind)[-1] if get_args(kind) else kind
    keys = [field.alias or name for name, field in section.model_fields.items()]
    close = difflib.get_close_matches(place[-1].lower(), keys, n=1)
    hint = f"did you mean `{close[0]}`?" if close else f"the keys there are {', '.join(keys)}"
    return f"unknown key `{'.'.join(place)}`; {hint}"
