"""A real daemon in a scratch folder, taught over MQTT and scored at each stage."""

import asyncio
import json
import socket
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiomqtt
import httpx

from habitd.daemon.agent.payloads import Arm
from habitd.daemon.cli import batches, jobs
from habitd.daemon.cli.client import DaemonClient, daemon_address
from habitd.daemon.cli.terminal import Bar, note, progress, say, table
from habitd.daemon.config.schema import Model
from habitd.daemon.learning.results import CycleResult
from habitd.daemon.server.http import requests
from habitd.daemon.tasks.formats import rows
from habitd.store.errors import HabitError
from habitd.store.folder import Folder

HERE = Path(__file__).parent
AGENT = "home"
STAGES = {
    "before": "before any feedback",
    "neighbour": "nearest-neighbour look-up",
    "memory": "with memory",
    "adapter": "after training",
}


async def run(model: Model, minutes: float | None, limit: int | None) -> dict[str, Any]:
    stream, test = (rows.read(HERE / name, limit) for name in ("stream.jsonl", "test.jsonl"))
    start, port, correct = time.monotonic(), free_port(), dict[str, float]()
    with tempfile.TemporaryDirectory(prefix="habitd-demo-") as scratch, progress() as bar:

        async def score(stage: str, arm: Arm) -> None:
            report, _ = await batches.evaluate(client, AGENT, test, [arm], bar)
            correct[stage] = report["arms"][arm]["correct"]
            note(f"{correct[stage]:.0%} right {STAGES[stage]}")

        bar("starting the daemon (the first time, it downloads the model)", 0)
        async with _daemon(_write_config(Path(scratch), model, port)) as client:
            await score("before", "served")
            await _stream(port, stream, bar)
            bar("writing memories", 0)
            await client.call(requests.Review())
            await score("neighbour", "neighbour")
            await score("memory", "served")
            train = requests.Train(agent=AGENT, minutes=minutes)
            cycle = await jobs.follow(client, train, CycleResult, bar)
            if cycle.promoted or (cycle.encoder and cycle.encoder.promoted):
                await score("adapter", "served")
    seconds = round(time.monotonic() - start)
    return {
        "streamed": len(stream.good),
        "rows": len(test.good),
        "correct": correct,
        "cycle": cycle.model_dump(),
        "seconds": seconds,
    }


def print_report(report: dict[str, Any]) -> None:
    say(f"Taught {report['streamed']} commands over MQTT.")
    say("\n".join([*jobs.describe_cycle(CycleResult(**report["cycle"])), ""]))
    table(
        (f"{report['rows']} unseen commands", "right"),
        ((STAGES[stage], f"{share:.0%}") for stage, share in report["correct"].items()),
    )
    say(f"\nThat took {report['seconds'] / 60:.1f} minutes.")


def free_port() -> int:
    """A port left in TIME_WAIT, so that for a minute only a server that names it gets it."""
    with (
        socket.create_server(("127.0.0.1", 0)) as probe,
        socket.create_connection(probe.getsockname()),
    ):
        probe.accept()[0].close()  # the side that closes first is the one that waits
        return int(probe.getsockname()[1])


def _write_config(scratch: Path, model: Model, port: int) -> Path:
    sections = {
        "model": model.model_dump(mode="json", exclude_none=True),
        "mqtt": {"port": port},
        "http": {"listen": "127.0.0.1:0"},
        "train": {"after_feedback": 0},
        f"agents.{AGENT}": {
            "instructions": "Turn the command into a tool call.",
            "output": "tool_call",
            "tools": str(HERE / "tools.json"),
        },
    }
    lines = ['data_dir = "."']
    for name, keys in sections.items():
        lines += [
            f"[{name}]",
            *(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in keys.items()),
        ]
    (scratch / "config.toml").write_text("\n".join(lines), encoding="utf-8")
    return scratch / "config.toml"


@asynccontextmanager
async def _daemon(config: Path) -> AsyncIterator[DaemonClient]:
    folder, output = Folder(config.parent), config.with_name("daemon.log")
    with output.open("wb") as sink:
        command = (sys.executable, "-P", "-m", "habitd", "--config", config, "serve")
        process = await asyncio.create_subprocess_exec(*command, stdout=sink, stderr=sink)
    try:
        async with httpx.AsyncClient(trust_env=False) as http:
            while not (
                (address := daemon_address(folder))
                and (await http.get(f"{address[0]}/health")).is_success
            ):
                if process.returncode is not None:
                    raise HabitError(f"the daemon did not start:\n{output.read_text()[-2000:]}")
                await asyncio.sleep(0.25)
        async with DaemonClient.open(*address) as client:
            yield client
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def _stream(port: int, stream: rows.Rows, bar: Bar) -> None:
    """What an owner's automation would do: send a task, then approve or correct the result."""
    nodelay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", port, socket_options=nodelay) as mqtt:

        async def exchange(kind: str, body: dict[str, Any], awaited: str) -> Any:
            await mqtt.publish(f"habitd/{AGENT}/{kind}", json.dumps(body), qos=1)
            async with asyncio.timeout(600):
                while True:
                    message = await anext(mqtt.messages)
                    reply = json.loads(message.payload)
                    if message.topic.value.endswith(awaited) and reply["id"] == body["id"]:
                        return reply

        for topic in ("result", "receipt"):
            await mqtt.subscribe(f"habitd/{AGENT}/{topic}", qos=1)
        for done, (line, row, *_) in enumerate(stream.good):
            bar("streaming commands and feedback over MQTT", done / len(stream.good))
            id = f"demo-{line}"
            result = await exchange("task", {"id": id, "input": row["input"]}, "result")
            right = result["output"] == row["expected"]
            feedback = {"reward": 1} if right else {"expected": row["expected"]}
            await exchange("feedback", {"id": id, **feedback}, "receipt")
