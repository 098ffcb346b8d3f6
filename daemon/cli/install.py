"""Writes a first config, and the systemd units of one installation."""

import json
import os
import re
import stat
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from urllib.parse import unquote, urlsplit

import platformdirs
from huggingface_hub import constants
from pydantic import ValidationError

from habitd.daemon.config.load import SYSTEM_CONFIG, SYSTEM_DATA, explain
from habitd.daemon.config.network import Mqtt
from habitd.daemon.config.schema import Config, Model, Preset
from habitd.store.errors import Conflict, HabitError

MOSQUITTO = "mqtt://127.0.0.1:1883"

SHIPPED = files("habitd").joinpath("systemd")

_EXAMPLE_AGENT = re.compile(r"^\[agents\.tickets]\n(?:\w.*\n)+", re.MULTILINE)
_FOR_SYSTEM_ONLY = (
    *("Wants", "After", "User", "StateDirectory", "StateDirectoryMode", "CacheDirectory"),
    *("Environment", "ProtectProc", "RemoveIPC"),
)
_PLACES = ("XDG_DATA_HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE")


def write_config(
    path: Path,
    broker: str,
    data_dir: Path | None,
    preset: Preset,
    agent: str | None = None,
    embedder: str | None = None,
    *,
    mosquitto: bool,
) -> list[Path]:
    """Overwrites nothing. A password in the broker's URL gets a private file of its own.

    `agent` is a table, which takes the place of the example's.
    """
    try:
        url = urlsplit(Mqtt(url=broker).url)
    except ValidationError as error:
        raise HabitError(f"--broker: {explain(error, Mqtt)}") from None
    shipped, password = files("habitd"), path.with_name("mqtt.password")
    bare = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    text = shipped.joinpath("config.toml").read_text(encoding="utf-8")
    text = text.replace('\nurl = "embedded"', f"\nurl = {toml_value(bare)}")
    text = text.replace('\npreset = "cpu"', f"\npreset = {toml_value(preset)}")
    if data_dir:
        line = f"data_dir = {toml_value(str(data_dir.expanduser().absolute()))}"
        text = text.replace('# data_dir = "~/.local/share/habitd"', line)
    if url.username:
        text = text.replace(
            '# username = "habitd"', f"username = {toml_value(unquote(url.username))}"
        )
    if url.password:
        text = text.replace("# password_file", "password_file")
    if embedder:
        text = text.replace(toml_value(Model().embedder), toml_value(embedder), 1)
    if agent:
        text = _EXAMPLE_AGENT.sub(lambda _: agent, text)
    texts = {path: text}
    if url.password:
        texts[password] = f"{unquote(url.password)}\n"
    if mosquitto:
        advised = shipped.joinpath("systemd", "mosquitto.conf").read_text()
        texts[path.with_name("mosquitto.conf")] = advised
    for target in texts:
        if target.is_symlink() or target.exists():
            raise Conflict(f"{target} exists already: edit it, or choose another with --config")
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as undo:
        for target, text in texts.items():
            target.touch(mode=0o600 if target == password else 0o644, exist_ok=False)
            undo.callback(target.unlink)
            target.write_text(text, encoding="utf-8")
        undo.pop_all()
    return [*texts]


def toml_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


@dataclass(frozen=True)
class Installed:
    files: list[Path]
    commands: list[str]  # that start it
    warnings: list[str]


def install_units(config: Config, path: Path, *, user: bool, into: Path | None) -> Installed:
    """Writes the files, and leaves running systemctl to the owner."""
    path = _normalised(path)
    if user:
        folder = into or platformdirs.user_config_path("systemd") / "user"
        texts = {folder / "habitd.service": user_unit(config, path)}
        commands = ["daemon-reload", "enable --now habitd"]
        commands = [*(f"systemctl --user {one}" for one in commands), "loginctl enable-linger"]
        for writable in _writable_for_user(config):  # or the unit's mounts would fail
            writable.mkdir(mode=0o700, parents=True, exist_ok=True)
    else:
        users = into / "habitd.sysusers" if into else Path("/etc/sysusers.d/habitd.conf")
        texts = {
            (into or Path("/etc/systemd/system")) / "habitd.service": system_unit(config, path),
            users: SHIPPED.joinpath("sysusers.conf").read_text(),
        }
        commands = ["systemd-sysusers", "systemctl daemon-reload", "systemctl enable --now habitd"]
    try:
        for target, text in texts.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text, encoding="utf-8")
    except PermissionError as error:
        raise HabitError(f"cannot write {error.filename}: run as root, or pass --user") from None
    return Installed([*texts], commands, [] if user else _obstacles(config, path))


def system_unit(config: Config, path: Path) -> str:
    chosen = "data_dir" in config.model_fields_set
    added = [f"LoadCredential={key}:{_plain(file)}" for key, file in config.secret_files().items()]
    if chosen and _normalised(config.data_dir) != SYSTEM_DATA:
        added.append(f"ReadWritePaths={_quoted(config.data_dir)}")
    return _unit(path, () if chosen else ("--data-dir", SYSTEM_DATA), (), added)


def user_unit(config: Config, path: Path) -> str:
    places = [_quoted(f"{name}={os.environ[name]}") for name in _PLACES if os.environ.get(name)]
    added = ["PrivateUsers=yes", *(f"Environment={place}" for place in places)]
    added += [f"ReadWritePaths={_quoted(one)}" for one in _writable_for_user(config)]
    return _unit(path, (), _FOR_SYSTEM_ONLY, added).replace("=multi-user.", "=default.")


def _unit(
    config: Path, flags: tuple[object, ...], dropped: tuple[str, ...], added: list[str]
) -> str:
    arguments = ("-P", "-m", "habitd", "--config", config, *flags, "serve")
    words = [_quoted(Path(sys.executable)), *(_quoted(one).replace("$", "$$") for one in arguments)]
    lines = []
    for line in SHIPPED.joinpath("habitd.service").read_text().splitlines()[1:]:
        key = line.partition("=")[0]
        if key == "ExecStart":
            lines += [f"ExecStart={' '.join(words)}", *added]
        elif key not in dropped:
            lines.append(line)
    return "\n".join(
        ["# Written by `habitd service install`. Put changes in a drop-in.", *lines, ""]
    )


def _writable_for_user(config: Config) -> list[Path]:
    hub = map(Path, (constants.HF_HOME, constants.HF_HUB_CACHE))
    return [*map(_normalised, (config.data_dir, platformdirs.user_cache_path("habitd"), *hub))]


def _normalised(path: Path) -> Path:
    """The same place without `..`, which systemd refuses. Links after the last `..` stay links."""
    last = next((one for one in (path, *path.parents) if one.name == ".."), None)
    return last.resolve() / path.relative_to(last) if last else path.absolute()


def _plain(value: object) -> str:
    value = _normalised(value) if isinstance(value, Path) else value
    if not (text := str(value)).isprintable() or text.endswith(("\\", " ")):
        raise HabitError(f"a unit file cannot name {text!r}: choose a plainer path")
    return text.replace("%", "%%")


def _quoted(value: object) -> str:
    if re.fullmatch(r"[\w/.=-]+", text := _plain(value)):
        return text
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))


def _obstacles(config: Config, path: Path) -> list[str]:
    """What the user `habitd` will lack."""
    found = []
    for needed in dict.fromkeys((path, Path(sys.executable), Path(sys.executable).resolve())):
        steps = [(needed, stat.S_IROTH), *((folder, stat.S_IXOTH) for folder in needed.parents)]
        if shut := [one for one, bit in steps if not one.stat().st_mode & bit]:
            found.append(f"the user habitd must read {needed}, and {shut[-1]} is closed to others")
    if "data_dir" not in config.model_fields_set and path != SYSTEM_CONFIG:
        found.append(f"its data will be in {SYSTEM_DATA}: give commands that as --data-dir")
    elif _normalised(config.data_dir) != SYSTEM_DATA:
        found.append(f"{config.data_dir} must exist, and belong to the user habitd")
    return found
