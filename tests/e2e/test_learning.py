"""The installed command, a real Mosquitto and a real small model."""

import asyncio
import json
import os
import socket
import sys
import tempfile
from contextlib import asynccontextmanager

import pytest

from tests.support.brokers import sender
from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

pytestmark = pytest.mark.model

THINGS = ["lamp", "door", "fan", "oven", "radio", "gate", "pump", "heater", "kettle", "clock"]
UNSEEN = "who looks after the piano?"


async def start(config, *arguments, **options):
    command = (sys.executable, "-P", "-m", "habitd", "--config", config, *arguments)
    return await asyncio.create_subprocess_exec(*command, **options)


async def habitd(config, *arguments):
    process = await start(config, *arguments, "--json", stdout=asyncio.subprocess.PIPE)
    output, _ = await process.communicate()
    assert process.returncode == 0, output
    return json.loads(output)


@asynccontextmanager
async def daemon(config):
    """Waits for readiness as systemd does."""
    with (
        tempfile.TemporaryDirectory() as short,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"{short}/notify")
        systemd.setblocking(False)
        environment = os.environ | {"NOTIFY_SOCKET": f"{short}/notify"}
        process = await start(config, "serve", env=environment)
        try:
            async with asyncio.timeout(600):
                while await asyncio.get_running_loop().sock_recv(systemd, 64) != b"READY=1":
                    assert process.returncode is None
            yield process
        finally:
            if process.returncode is None:
                process.terminate()
                assert await process.wait() == 0


async def test_the_answer_follows_feedback_the_adapter_and_its_rollback(tmp_path, mosquitto):
    config = tmp_path / "config.toml"
    # With no memories in the prompt, only the adapter can carry the habit to an unseen task.
    config.write_text(f"""
        data_dir = "data"
        model.base = "{SMALL_MODEL}"
        mqtt.url = "{mosquitto.url}"
        http.listen = "127.0.0.1:0"
        train = {{ after_feedback = 0, passes = 2, learning_rate = 2e-3 }}
        agents.house = {{ instructions = "Be brief.", memories = 0, max_output_tokens = 12 }}
    """)
    questions = [f"who {verb} the {x}?" for x in THINGS for verb in ("owns", "mends", "cleans")]
    rows = write_rows(
        tmp_path / "rows", ({"input": q, "expected": "Ask Zorblax."} for q in questions)
    )

    async with sender(mosquitto.port) as owner:

        async def unseen():
            result = await owner.ask("house", UNSEEN)
            return result["output"], result["adapter"]

        async with daemon(config) as process:
            assert (await owner.message("status")).payload == b"online"
            task = await owner.ask("house", "what is the wifi called?")
            await owner.send("house/feedback", {"id": task["id"], "expected": "Attic 5G"})
            await owner.next("house/receipt")
            assert (await owner.ask("house", "what is the wifi called?"))["output"] == "Attic 5G"
            await habitd(config, "import", "house", rows)
            before = await unseen()
            assert before[0] != "Ask Zorblax."

            cycle, meanwhile = asyncio.create_task(habitd(config, "train", "house")), set()
            while not cycle.done():
                meanwhile.add(await unseen())
                await asyncio.wait([cycle], timeout=5)
            assert cycle.result()["promoted"]
            assert "outright" in cycle.result()["training"]["abilities"]["use"]["skipped"]
            assert await unseen() == ("Ask Zorblax.", "v1")
            assert {adapter for _, adapter in meanwhile} - {"v1"} == {None}
            await habitd(config, "status")  # by now the last result has left the outbox
            process.kill()
            await process.wait()

        async with daemon(config):
            assert await unseen() == ("Ask Zorblax.", "v1")
            await habitd(config, "adapter", "rollback", "house")
            assert await unseen() == before

    result = await habitd(config, "ask", "house", UNSEEN)
    assert (result["output"], result["adapter"]) == before
    assert (await habitd(config, "verify"))["ok"]
