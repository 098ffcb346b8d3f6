"""A new owner's config: the one that ships, with their broker in it."""

import json
from importlib.resources import files
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pydantic import ValidationError

from habitd.daemon.config import explain
from habitd.daemon.network import Mqtt
from habitd.daemon.presets import Preset
from habitd.store.errors import Conflict, HabitError

MOSQUITTO = "mqtt://127.0.0.1:1883"


def write(
    path: Path, broker: str, data_dir: Path | None, preset: Preset, *, mosquitto: bool
) -> list[Path]:
    """Overwrites nothing. A password in the broker's URL gets a private file of its own."""
    try:
        url = urlsplit(Mqtt(url=broker).url)
    except ValidationError as error:
        raise HabitError(f"--broker: {explain(error, Mqtt)}") from None
    shipped, password = files("habitd"), path.with_name("mqtt.password")
    bare = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    text = shipped.joinpath("config.toml").read_text(encoding="utf-8")
    text = text.replace('\nurl = "embedded"', f"\nurl = {_toml(bare)}")
    text = text.replace('\npreset = "cpu"', f"\npreset = {_toml(preset)}")
    if data_dir:
        line = f"data_dir = {_toml(str(data_dir.expanduser().absolute()))}"
        text = text.replace('# data_dir = "~/.local/share/habitd"', line)
    if url.username:
        text = text.replace('# username = "habitd"', f"username = {_toml(unquote(url.username))}")
    texts = {path: text.replace("# password_file", "password_file") if url.password else text}
    if url.password:
        texts[password] = f"{unquote(url.password)}\n"
    if mosquitto:
        advised = shipped.joinpath("systemd", "mosquitto.conf").read_text()
        texts[path.with_name("mosquitto.conf")] = advised
    for target in texts:
        if target.is_symlink() or target.exists():
            raise Conflict(f"{target} exists already: edit it, or choose another with --config")
    path.parent.mkdir(parents=True, exist_ok=True)
    for target, text in texts.items():
        target.touch(mode=0o600 if target == password else 0o644, exist_ok=False)
        target.write_text(text, encoding="utf-8")
    return [*texts]


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
