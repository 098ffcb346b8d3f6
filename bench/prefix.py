"""The CPU seconds of a chat with a long system prompt: at first, later, and after a restart."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from common.harness import HABITD
from common.processes import HTTP, TIMEOUT, dotted, healthy, running
from habitd.daemon.cli.client import daemon_address
from habitd.daemon.cli.demo.story import free_port
from habitd.store.folder import Folder

Row = dict[str, Any]
OTHER = [{"role": "system", "content": "Name this chat."}, {"role": "user", "content": "Hello"}]


@contextmanager
def daemon(folder: Path) -> Iterator[tuple[psutil.Popen, str]]:
    """On one thread, as threads that wait for each other count as CPU time."""
    table = {
        "data_dir": "data",
        "model": {"threads": 1, "timeout": TIMEOUT},
        "http": {"listen": "127.0.0.1:0"},
        "mqtt": {"port": free_port()},
        "agents": {"chat": {"max_prompt_tokens": 8192, "max_output_tokens": 64}},
    }
    (config := folder / "config.toml").write_text("\n".join(dotted(table)), "utf-8")
    data = Folder(folder / "data")

    def serving() -> bool:
        return bool((address := daemon_address(data)) and healthy(address[0]))

    with running(*HABITD, "--config", config, "serve", ready=serving) as process:
        yield process, f"{daemon_address(data)[0]}/v1/chat/completions"
        process.terminate()
        process.wait(TIMEOUT)


def measure(process: psutil.Popen, url: str, request: Row) -> Row:
    def used() -> list[float]:
        model = sum(sum(one.cpu_times()[:2]) for one in process.children())
        return [sum(process.cpu_times()[:2]), model]

    before = used()
    reply = HTTP.post(url, json=request | {"model": "chat", "stream": False}).raise_for_status()
    own, model = (after - start for start, after in zip(before, used(), strict=True))
    seconds = {"cpu_seconds": round(own + model, 2), "of_the_model": round(model, 2)}
    return seconds | reply.json()["usage"]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("request", type=Path, help="a chat completion request, as JSON")
    request = json.loads(arguments.parse_args().request.read_bytes())
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        with daemon(Path(folder)) as served:
            figures["first"] = measure(*served, request)
            figures["again"] = measure(*served, request)
            measure(*served, {"messages": OTHER, "max_tokens": 1})
            figures["after_another_prompt"] = measure(*served, request)
        with daemon(Path(folder)) as served:
            figures["after_a_restart"] = measure(*served, request)
        files = Path(folder).glob("data/prefixes/*")
        figures["disk_mb"] = round(sum(one.stat().st_size for one in files) / 1e6, 1)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
