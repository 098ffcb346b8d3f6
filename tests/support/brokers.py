"""A real Mosquitto, and a sender that talks to it."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import asynccontextmanager
from importlib.resources import files

import aiomqtt
import pytest

from habitd.daemon.cli.demo.story import free_port


class Mosquitto:
    def __init__(self, folder):
        self.program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self.program:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("mosquitto is not installed")
        self.port, self.config = free_port(), folder / "mosquitto.conf"
        self.url = f"mqtt://127.0.0.1:{self.port}"
        advised = files("habitd").joinpath("systemd", "mosquitto.conf").read_text()
        self.config.write_text(f"{advised}listener {self.port} 127.0.0.1\nallow_anonymous true\n")

    def start(self):
        self.process = subprocess.Popen(
            [self.program, "-c", self.config], stderr=subprocess.DEVNULL
        )
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.02)
        pytest.fail("mosquitto did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()


class Sender:
    def __init__(self, client):
        self.client, self.unread = client, []

    async def send(self, topic, body, **options):
        payload = json.dumps(body) if isinstance(body, dict) else body
        await self.client.publish(f"habitd/{topic}", payload, qos=1, **options)

    async def message(self, topic, seconds=60):
        return await self.heard(f"habitd/{topic}", seconds)

    async def heard(self, topic, seconds=60):
        async with asyncio.timeout(seconds):
            while not (found := [m for m in self.unread if m.topic.value == topic]):
                self.unread.append(await anext(self.client.messages))
        self.unread.remove(found[0])
        return found[0]

    async def next(self, topic):
        return json.loads((await self.message(topic)).payload)

    async def ask(self, agent, text):
        await self.send(f"{agent}/task", text)
        await self.next(f"{agent}/receipt")
        return await self.next(f"{agent}/result")


@asynccontextmanager
async def sender(port, protocol=aiomqtt.ProtocolVersion.V5):
    async with aiomqtt.Client("127.0.0.1", port, protocol=protocol) as client:
        for topic in ("+/result", "+/receipt", "+/error", "reply/me", "status"):
            await client.subscribe(f"habitd/{topic}", qos=1)
        yield Sender(client)
