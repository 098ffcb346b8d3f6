"""A stream's rows, one by one, through a real daemon's chat API."""

import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

from common.harness import Stream
from common.lab import DaemonControl
from common.processes import HTTP, daemon, llama_server
from habitd.daemon.cli.client import daemon_address
from habitd.daemon.config.schema import Model
from habitd.daemon.models import download
from upstream import server
from upstream.server import Row

FIRST_CYCLE = 150  # upstream answers; each later cycle waits for twice as many
FULL_CYCLE = 2400  # answers, below which a cycle's minutes go by their square root
TIMED = 100  # rows
STREAK = 30  # answers in a row from upstream, that show that the traffic has gone back
REAL_CONTEXT, LABEL_TOKENS = 8192, 24  # tokens


@dataclass(frozen=True)
class Reply:
    answer: Any
    route: str
    first_token: float  # seconds

    @property
    def local(self) -> bool:
        return self.route != "upstream"


@dataclass(frozen=True)
class Caller:
    """An owner's script. All but the last message is the same for each row."""

    url: str
    request: Row
    token: str = "none"

    def ask(self, input: str) -> Reply:
        messages = [*self.request["messages"], {"role": "user", "content": input}]
        body, start = self.request | {"messages": messages}, time.perf_counter()
        url, headers = f"{self.url}/v1/chat/completions", {"authorization": f"Bearer {self.token}"}
        deltas, first_token = [], 0.0
        with HTTP.stream("POST", url, json=body, headers=headers) as response:
            if response.is_error:
                sys.exit(f"{url} answered {response.status_code}: {response.read().decode()}")
            for line in response.iter_lines():
                chunk = json.loads(line[5:]) if line.startswith("data: {") else {}
                if "error" in chunk or chunk.get("habitd", {}).get("fallback"):
                    sys.exit(f"upstream failed: {line}")
                for delta in (choice["delta"] for choice in chunk.get("choices", ())):
                    if delta.get("content") or delta.get("tool_calls"):
                        first_token = first_token or time.perf_counter() - start
                        deltas.append(delta)
        route = response.headers.get("x-habitd-route", "upstream")
        return Reply(_answer(deltas), route, first_token)


@dataclass(frozen=True)
class Cascade:
    through: Caller
    direct: Caller
    control: DaemonControl

    def replay(self, rows: list[Row], minutes: float) -> dict[str, float]:
        """`local`, `audits` and both errors are of the last fifth. Answers must match exactly."""
        replies, due, cycles, start = list[Reply](), FIRST_CYCLE, 0, time.monotonic()
        fifth, asked, audits_before, training = len(rows) // 5, 0, 0, 0.0
        for number, row in enumerate(rows):
            if number == len(rows) - fifth:
                audits_before = self._audits()
            replies.append(self.through.ask(row["input"]))
            asked += not replies[-1].local
            if number % 50 == 49 and (taught := asked + self._audits()) >= due:
                began = time.monotonic()
                verdict = asyncio.run(self._train(minutes * min(taught / FULL_CYCLE, 1) ** 0.5))
                training += time.monotonic() - began
                print(f"row {number + 1}, {taught} from upstream: {verdict}", file=sys.stderr)
                due, cycles = 2 * due, cycles + 1
            if number % 500 == 499:
                share = fmean(reply.local for reply in replies[-500:])
                print(f"row {number + 1}: {share:.2f} served locally", file=sys.stderr)
        audits, seconds = self._audits(), time.monotonic() - start
        last = zip(rows[-fifth:], replies[-fifth:], strict=True)
        local = [(row, reply.answer) for row, reply in last if reply.local]
        figures = {
            "local": (len(local) - audits + audits_before) / fifth,
            "audits": (audits - audits_before) / fifth,
            "local_overall": (len(rows) - asked - audits) / len(rows),
            "rows": len(rows),
            "cycles": cycles,
            "minutes": seconds / 60,
            "cycle_minutes": training / 60,
        }
        if local:
            figures["error"] = fmean(self.direct.ask(r["input"]).answer != a for r, a in local)
            figures["error_by_stream"] = fmean(row["expected"] != a for row, a in local)
        return figures

    def overhead(self, rows: list[Row]) -> dict[str, float]:
        """The median that the daemon adds to the first token, on the rows that go upstream."""
        added = []
        for row in rows:
            if not (reply := self.through.ask(row["input"])).local:
                added.append(reply.first_token - self.direct.ask(row["input"]).first_token)
            if len(added) == TIMED:
                break
        return {"overhead_ms": 1000 * median(added)} if added else {}

    def drift_tasks(self, rows: list[Row]) -> int:
        """The tasks up to the last local answer before a streak; all, if there is no streak."""
        last = 0
        for number, row in enumerate(rows, 1):
            if self.through.ask(row["input"]).local:
                last = number
            elif number - last == STREAK:
                return last
        return len(rows)

    def _audits(self) -> int:
        return asyncio.run(self.control.status())["upstream"]["requests"]["audit"]

    async def _train(self, minutes: float) -> str:
        await self.control.start_cycle(minutes, quick=True)
        while not ((job := await self.control.cycle()) and (job.result or job.error)):
            await asyncio.sleep(1)
        if job.error:
            sys.exit(f"a cycle failed: {job.error}")
        return job.result.encoder.reason if job.result.encoder else "it has no encoder"


def with_stream(stream: Stream, most: int, minutes: float, wrong: float) -> dict[str, float]:
    """The test rows come after the replay: half for the overhead, and half for drift."""
    rows, later = stream.rows("train", most), stream.rows("test")
    table, half = server.answers(later, wrong) | server.answers(rows, wrong), len(later) // 2
    with server.serving(table) as url, _cascade(stream, url) as cascade:
        figures = cascade.replay(rows, minutes) | cascade.overhead(later[:half])
        served = figures["local"] + figures["audits"]
        if stream.has_labels and served > 0.5:  # or a streak would come by chance
            table |= server.drifted(table)
            figures["drift_tasks"] = cascade.drift_tasks(later[half:])
        return figures


def with_model(stream: Stream, most: int, minutes: float, model: str) -> dict[str, float]:
    with (
        llama_server(download.quantized(model), None, Model().cores, REAL_CONTEXT) as url,
        _cascade(stream, url) as cascade,
    ):
        return cascade.replay(stream.rows("train", most), minutes)


@contextmanager
def _cascade(stream: Stream, url: str) -> Iterator[Cascade]:
    upstream, request = {"url": f"{url}/v1", "model": "larger", "timeout": 600}, _request(stream)
    with (
        tempfile.TemporaryDirectory() as empty,
        daemon(stream, Path(empty), upstream=upstream) as running,
    ):
        address, token = daemon_address(running.control.folder)
        yield Cascade(Caller(address, request, token), Caller(url, request), running.control)


def _request(stream: Stream) -> Row:
    """It tells upstream the job, with the labels or the tools."""
    agent = stream.config["agents"][stream.agent]
    system = agent.get("instructions", "")
    request = {"model": stream.agent, "stream": True, "temperature": 0, "max_tokens": 256}
    if stream.has_labels:
        labels = sorted({row["expected"] for row in stream.rows("train")})
        system += f" Answer with one of these labels alone: {', '.join(labels)}"
        request["max_tokens"] = LABEL_TOKENS
    if stream.calls_tools:
        request["tools"] = json.loads((stream.folder / agent["tools"]).read_text("utf-8"))
    return request | {"messages": [{"role": "system", "content": system}]}


def _answer(deltas: list[Row]) -> Any:
    """In the form of a row's `expected`. Of calls, it takes one."""
    text = "".join(delta.get("content") or "" for delta in deltas).strip()
    if parts := [call["function"] for delta in deltas for call in delta.get("tool_calls") or ()]:
        arguments = "".join(part.get("arguments", "") for part in parts)
        text = f'{{"name": {json.dumps(parts[0]["name"])}, "arguments": {arguments or "{}"}}}'
    with suppress(ValueError):
        return json.loads(text) if text.startswith("{") else text
    return text
