"""A fresh habitd for one house, set up as its owner would."""

import json
import secrets
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common.harness import HABITD
from common.processes import TIMEOUT, dotted, healthy, running
from habitd.daemon.cli.client import daemon_address
from habitd.daemon.cli.demo.story import free_port
from habitd.store.folder import Folder

AGENT = "home"


@dataclass(frozen=True)
class Habitd:
    config: Path
    url: str
    token: str

    def correct_last(self, calls: list[dict[str, Any]]) -> None:
        expected = json.dumps(calls if len(calls) > 1 else calls[0])
        _run(self.config, "feedback", AGENT, "last", "--expected", expected)

    def practise(self, minutes: float) -> dict[str, Any]:
        return _run(self.config, "practice", AGENT, "--minutes", minutes)


@contextmanager
def habitd(config: Path | None = None) -> Iterator[Habitd]:
    """Serves that config, or the one that `init` writes, on free ports and an empty data folder.

    No cycle starts by itself.
    """
    with tempfile.TemporaryDirectory() as folder:
        own, data = Path(folder, "config.toml"), Folder(Path(folder, "data"))
        if not config:
            _run(own, "init", "--for", "home-assistant")
        table = tomllib.loads((config or own).read_text("utf-8"))
        if AGENT not in table.get("agents", {}):
            sys.exit(f"{config} has no agent named {AGENT}")
        table["data_dir"], table["http"] = "data", {"listen": "127.0.0.1:0"}
        table["mqtt"] = {"url": "embedded", "port": free_port()}
        table["train"] = table.get("train", {}) | {"after_feedback": 0, "every_hours": 0}
        table["tokens"] = {AGENT: {"file": "bench.token", "scopes": ["ask", "teach"]}}
        (token := Path(folder, "bench.token")).touch(0o600)
        token.write_text(secrets.token_hex(24))
        own.write_text("\n".join(dotted(table)), "utf-8")

        def serving() -> bool:
            return bool((address := daemon_address(data)) and healthy(address[0]))

        with running(*HABITD, "--config", own, "serve", ready=serving) as process:
            try:
                yield Habitd(own, daemon_address(data)[0], token.read_text())
            finally:
                process.terminate()
                process.wait(TIMEOUT)


def _run(config: Path, *arguments: object) -> Any:
    line = [*map(str, (*HABITD, "--config", config, *arguments)), "--json"]
    done = subprocess.run(line, stdout=subprocess.PIPE, cwd=config.parent, text=True, check=False)
    if done.returncode:
        sys.exit(f"`habitd {arguments[0]}` failed: {done.stdout}")
    return json.loads(done.stdout)
