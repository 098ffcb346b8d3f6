"""Real processes to time: Mosquitto, llama-server, and a daemon on a copy of a data folder."""

import json
import os
import queue
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import paho.mqtt.client as paho
import psutil

from common.harness import BENCH, HABITD, Stream
from common.lab import DaemonControl
from habitd.daemon.cli.client import daemon_address
from habitd.daemon.cli.demo.story import free_port
from habitd.store.folder import Folder
from tests.support.brokers import Mosquitto

PEERS = BENCH.parent / ".peers"
TIMEOUT = 600  # seconds
HTTP = httpx.Client(trust_env=False, timeout=TIMEOUT)


def program(name: str, hint: str) -> str:
    places = f"{PEERS / 'llama' / 'bin'}:{os.environ['PATH']}:/usr/sbin"
    return shutil.which(name, path=places) or sys.exit(f"{name} is not installed: {hint}")


def peers_python() -> Path:
    python = PEERS / "python" / "bin" / "python"
    return python if python.exists() else sys.exit("the peers are not installed: run `make peers`")


@contextmanager
def running(*command: object, ready: Callable[[], object]) -> Iterator[psutil.Popen]:
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + TIMEOUT
            while not ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    sys.exit(f"{command[0]} did not start:\n{output.read()[-2000:]}")
                time.sleep(0.05)
            yield process
        finally:
            if process.poll() is None:
                process.kill()
                process.wait()


def healthy(url: str) -> bool:
    try:
        return HTTP.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


@contextmanager
def mosquitto() -> Iterator[int]:
    """Yields its port."""
    program("mosquitto", "install it")
    with tempfile.TemporaryDirectory() as folder:
        broker = Mosquitto(Path(folder))
        broker.start()
        try:
            yield broker.port
        finally:
            broker.kill()


@contextmanager
def llama_server(
    gguf: Path, adapter: object, threads: int, context: int, slots: int = 1
) -> Iterator[str]:
    port = free_port()
    command = [program("llama-server", "run `make peers`"), "--model", gguf]
    command += ["--host", "127.0.0.1", "--port", port, "--threads", threads]
    command += ["--ctx-size", context * slots, "--parallel", slots, "--flash-attn", "on"]
    command += ["--lora", adapter] if adapter else []
    url = f"http://127.0.0.1:{port}"
    with running(*command, ready=lambda: healthy(url)):
        yield url


def no_delay(mqtt: paho.Client) -> None:
    mqtt.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def client(port: int, topic: str, on_message: Callable[[bytes], None]) -> paho.Client:
    """An MQTT client that is connected and subscribed, with a thread of its own."""
    mqtt = paho.Client(paho.CallbackAPIVersion.VERSION2)
    mqtt.max_inflight_messages_set(0)
    mqtt.on_message = lambda _client, _data, message: on_message(message.payload)
    mqtt.connect("127.0.0.1", port, keepalive=TIMEOUT)
    no_delay(mqtt)
    mqtt.loop_start()
    mqtt.subscribe(topic)
    mqtt.publish("bench/hello", qos=1).wait_for_publish()
    return mqtt


@contextmanager
def scratch(stream: Stream, data: Path, broker: int = 1883, **agent: object) -> Iterator[Path]:
    """A config for a copy of the data folder, in which no cycle starts by itself."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "stream")
        shutil.copytree(stream.folder, folder, copy_function=shutil.copyfile)
        folder.chmod(0o700)
        shutil.copytree(data, folder / "bench-data")
        table = stream.config | {
            "data_dir": "bench-data",
            "mqtt": {"url": f"mqtt://127.0.0.1:{broker}", "keepalive": TIMEOUT},
            "http": {"listen": "127.0.0.1:0"},
        }
        table["agents"][stream.agent] |= agent
        table["train"] = table.get("train", {}) | {"after_feedback": 0, "every_hours": 0}
        (folder / "config.toml").write_text("\n".join(dotted(table)), "utf-8")
        yield folder / "config.toml"


@dataclass(frozen=True)
class Daemon:
    agent: str
    process: psutil.Popen
    broker: int
    control: DaemonControl
    sender: paho.Client
    results: queue.Queue[bytes]
    started: float  # seconds from its launch until /health answered

    def ask(self, input: str) -> tuple[Any, float]:
        """The output, and the seconds from publish to result."""
        id, start = uuid.uuid4().hex, time.perf_counter()
        self.sender.publish(f"habitd/{self.agent}/task", json.dumps({"id": id, "input": input}), 1)
        while (result := json.loads(self.results.get(timeout=TIMEOUT)))["id"] != id:
            pass
        return result["output"], time.perf_counter() - start

    def megabytes(self) -> float:
        """Resident memory of the daemon and its workers. Shared pages count once for each."""
        family = (self.process, *self.process.children())
        return sum(one.memory_info().rss for one in family) / 1e6


@contextmanager
def daemon(stream: Stream, data: Path, **agent: object) -> Iterator[Daemon]:
    with mosquitto() as broker, scratch(stream, data, broker, **agent) as config:
        folder, start = Folder(config.parent / "bench-data"), time.perf_counter()

        def serving() -> bool:
            return bool((address := daemon_address(folder)) and healthy(address[0]))

        command = (*HABITD, "--config", config, "serve")
        with running(*command, ready=serving) as process:
            started, results = time.perf_counter() - start, queue.Queue[bytes]()
            sender = client(broker, f"habitd/{stream.agent}/result", results.put)
            try:
                control = DaemonControl(folder, stream.agent)
                yield Daemon(stream.agent, process, broker, control, sender, results, started)
            finally:
                sender.disconnect()
                process.terminate()
                process.wait(TIMEOUT)


def json_from(*command: object, **environment: str) -> Any:
    """Runs a program, and parses the last line that it prints."""
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, env=os.environ | environment, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def dotted(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}"
