"""A daemon and a Mosquitto in a folder of their own, either of which can be started again."""

import asyncio
import json
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from common.harness import BENCH, HABITD
from common.lab import DaemonControl
from habitd.daemon.cli.demo.story import free_port
from habitd.store.folder import Folder
from tests.support import scripted_daemon
from tests.support.brokers import Mosquitto

TIMEOUT = 600  # seconds
EXAMPLES = 60  # of which enough are held out for a gate


class Testbed:
    """`talker` answers and is graded, `learner` is trained, and `buyer` has a side effect."""

    def __init__(self, root: Path, *, real: bool = False, buying: bool = False) -> None:
        self.folder, self.orders, self.output = Folder(root / "data"), root / "orders", root / "log"
        self.broker, self._config, self._real = Mosquitto(root), root / "config.toml", real
        self._url = f"http://127.0.0.1:{free_port()}"
        self.learner = DaemonControl(self.folder, "learner")
        shop = [sys.executable, str(BENCH.parent / "tests/support/mcp_shop.py"), str(self.orders)]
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
        self.orders.touch()

    def __enter__(self) -> "Testbed":
        self.broker.start()
        self.start_daemon()
        return self

    def __exit__(self, *_: object) -> None:
        self.daemon.terminate()
        self.daemon.wait(TIMEOUT)
        self.broker.kill()

    def start_daemon(self) -> None:
        real = [*HABITD, "--config", self._config, "serve"]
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
        async with httpx.AsyncClient(trust_env=False) as http, asyncio.timeout(TIMEOUT):
            while self.daemon.poll() is None:
                with suppress(httpx.TransportError):
                    if (await http.get(f"{self._url}/health")).is_success:
                        return
                await asyncio.sleep(0.05)
        sys.exit(f"the daemon ended by itself:\n{self.output.read_text()[-3000:]}")

    async def retrain(self) -> bool:
        """Changes the answer to every question of `learner`. Returns whether a swap followed."""
        answer = uuid.uuid4().hex[:8]
        rows = [{"input": f"question {n}?", "expected": answer} for n in range(EXAMPLES)]
        await self.learner.teach(rows)
        await self.learner.start_cycle()
        while (run := await self.learner.cycle()) and not run.error:
            if run.result:
                return run.result.promoted
            await asyncio.sleep(0.1)
        return False
