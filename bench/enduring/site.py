"""A daemon and a Mosquitto in a folder of their own, either of which can be started again."""

import asyncio
import json
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import psutil

from habitd.daemon.cli.client import DaemonClient, daemon_address
from habitd.daemon.cli.demo.story import free_port
from habitd.store.errors import HabitError
from habitd.store.folder import Folder
from harness import HERE

sys.path.append(str(HERE.parent))  # the stand-ins are those of the tests

from tests.support import scripted_daemon
from tests.support.brokers import Mosquitto

PATIENCE = 600
LESSON = 60  # examples, of which enough are held out for a gate


class Site:
    """`talker` answers and is graded, `learner` is trained, and `buyer` has a side effect."""

    def __init__(self, root: Path, *, real: bool = False, buying: bool = False) -> None:
        self.folder, self.ledger, self.output = Folder(root / "data"), root / "ledger", root / "log"
        self.broker, self._config, self._real = Mosquitto(root), root / "config.toml", real
        self._url = f"http://127.0.0.1:{free_port()}"
        shop = [
            sys.executable,
            str(HERE.parent / "tests" / "support" / "mcp_shop.py"),
            str(self.ledger),
        ]
        buyer = f"""
            toolboxes.shop.command = {json.dumps(shop)}
            agents.buyer = {{ max_steps = 2, execute = ["shop.order"], max_prompt_tokens = 2000 }}
        """
        self._config.write_text(f"""
            data_dir = "data"
            mqtt.url = "{self.broker.url}"
            http.listen = "{self._url.removeprefix("http://")}"
            train = {{ after_feedback = 0, every_hours = 0, minutes = 0.25 }}
            agents.talker.max_output_tokens = 16
            agents.learner = {{ max_output_tokens = 16, memories = 0, shortcuts = false }}
            {buyer if buying else ""}
        """)
        self.ledger.touch()

    def __enter__(self) -> "Site":
        self.broker.start()
        self.start_daemon()
        return self

    def __exit__(self, *_: object) -> None:
        self.daemon.terminate()
        self.daemon.wait(PATIENCE)
        self.broker.kill()

    def start_daemon(self) -> None:
        real = [sys.executable, "-P", "-m", "habitd", "--config", self._config, "serve"]
        with self.output.open("a") as output:
            self.daemon = psutil.Popen(
                real if self._real else scripted_daemon.command(self._config),
                env=scripted_daemon.environment(),
                stdin=subprocess.DEVNULL,
                stderr=output,
            )

    def children(self, kind: str) -> list[psutil.Process]:
        found = []
        with suppress(psutil.Error):
            found = [c for c in self.daemon.children() if f".{kind}" in "".join(c.cmdline()[3:4])]
        return found

    async def healthy(self) -> None:
        async with httpx.AsyncClient(trust_env=False) as http, asyncio.timeout(PATIENCE):
            while self.daemon.poll() is None:
                with suppress(httpx.TransportError):
                    if (await http.get(f"{self._url}/health")).is_success:
                        return
                await asyncio.sleep(0.05)
        sys.exit(f"the daemon ended by itself:\n{self.output.read_text()[-3000:]}")

    async def control(self, method: str, **arguments: object) -> Any:
        if not (address := daemon_address(self.folder)):
            raise HabitError("the daemon is down")
        async with DaemonClient.open(*address) as client:
            return await client.control(method, **arguments)

    async def retrain(self) -> bool:
        """Changes the answer to every question of `learner`. Returns whether a swap followed."""
        answer = uuid.uuid4().hex[:8]
        rows = [{"input": f"question {n}?", "expected": answer} for n in range(LESSON)]
        await self.control("examples", agent="learner", rows=rows)
        await self.control("train", agent="learner", minutes=None)
        while (run := await self.control("cycle", agent="learner")) and not run["error"]:
            if run["verdict"]:
                return run["verdict"]["promoted"]
            await asyncio.sleep(0.1)
        return False
