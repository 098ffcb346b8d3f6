"""Starts the driver under Home Assistant's Python, and speaks to it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from household.house import HERE, States

PYTHON = HERE.parents[1] / ".peers" / "home-assistant" / "bin" / "python"
INTEGRATIONS = ("llama_cpp", "ollama")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]
    data: dict[str, Any]  # the tool's result
    error: bool = False


@dataclass(frozen=True)
class Turn:
    """What came of one sentence."""

    reply: str
    error: bool  # the reply is Home Assistant's own word of an error
    unanswered: bool  # and that is because the connected agent gave no reply
    calls: list[Call]
    states: States
    ms: float
    now: str
    conversation_id: str

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "Turn":
        return cls(**fields | {"calls": [Call(**call) for call in fields["calls"]]})


@dataclass(frozen=True)
class Assistant:
    """The built-in matcher answers, until `connect` names another agent."""

    process: subprocess.Popen[str]
    log: Path

    def connect(self, integration: str, url: str, token: str, model: str) -> None:
        self._ask(do="connect", integration=integration, url=url, token=token, model=model)

    def say(self, text: str, start: States, satellite: str | None = None) -> Turn:
        """Opens a conversation."""
        return self._say(text=text, start=start, conversation_id=None, satellite=satellite)

    def follow(self, turn: Turn, text: str) -> Turn:
        """Goes on with that turn's conversation, in the house as it is now."""
        return self._say(text=text, start={}, conversation_id=turn.conversation_id, satellite=None)

    def _say(self, **request: object) -> Turn:
        return Turn.read(self._ask(do="say", **request))

    def _ask(self, **request: object) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"Home Assistant stopped:\n{self.log.read_text('utf-8')[-3000:]}")
        return json.loads(line)


@contextmanager
def home_assistant(language: str) -> Iterator[Assistant]:
    if not PYTHON.exists():
        sys.exit("Home Assistant is not installed: run `make .peers/home-assistant`")
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(HERE.parent), "PYTHONUTF8": "1"}
    with (
        tempfile.TemporaryDirectory() as folder,
        (log := Path(folder, "log")).open("w") as errors,
        subprocess.Popen(
            [PYTHON, "-P", "-m", "household.driver", folder, language],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
            encoding="utf-8",
        ) as process,
    ):
        try:
            yield Assistant(process, log)
        finally:
            process.kill()
