"""Which contestant runs on which stream, with how many examples."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import median

from common.harness import Stream
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.load import load

OURS, REFERENCE = "habitd", "lookup"
CONTESTANTS = (OURS, "setfit", "tagger", "trl", "examples", REFERENCE)
SIZES = (FEWEST, USUAL, MOST, FULL) = ("20", "200", "1000", "full")
LONG = 500  # characters of the median input
SCALARS = ("string", "integer", "number", "boolean")


@dataclass(frozen=True)
class Cell:
    stream: Stream
    size: str
    contestant: str
    examples: int  # fewer than the size, if the stream has no more
    test_rows: int
    minutes: float

    @property
    def name(self) -> str:
        return f"{self.stream.agent}-{self.size}-{self.contestant}"

    @cached_property
    def data(self) -> str:
        return _digest(self.stream)


def plan(
    streams: Sequence[Stream],
    test_rows: int,
    minutes: float,
    full_test_rows: int | None,
    full_minutes: float,
) -> list[Cell]:
    """Every stream at 200 examples, and the largest of labels, calls and SQL at 20 and 1,000.

    Where those have more rows, habitd alone also learns from all.
    """
    train = {stream: len(stream.rows("train")) for stream in streams}
    largest = {spec_of(stream).output: stream for stream in sorted(streams, key=train.get)}
    varied = [largest.get(output) for output in ("label", "tool_call", "sql")]
    cells = []
    for stream in streams:
        tests = len(stream.rows("test", test_rows))
        for size in (FEWEST, USUAL, MOST) if stream in varied else (USUAL,):
            examples = min(int(size), train[stream])
            cells += [Cell(stream, size, one, examples, tests, minutes) for one in _field(stream)]
        if stream in varied and train[stream] > int(MOST):
            tests = len(stream.rows("test", full_test_rows))
            cells.append(Cell(stream, FULL, OURS, train[stream], tests, full_minutes))
    return cells


@cache
def spec_of(stream: Stream) -> AgentSpec:
    return load(stream.folder / "config.toml").agents[stream.agent]


def encoder_peer(stream: Stream) -> str | None:
    """SetFit for labels, and the tagger for calls and flat JSON."""
    spec = spec_of(stream)
    if spec.output == "json" and spec.json_schema:
        fields = json.loads(spec.json_schema.read_bytes()).get("properties", {}).values()
        flat = all("enum" in one or one.get("type") in SCALARS for one in fields)
        return "tagger" if fields and flat else None
    return {"label": "setfit", "tool_call": "tagger"}.get(spec.output)


def is_long(stream: Stream) -> bool:
    return median(len(str(row["input"])) for row in stream.rows("train", int(USUAL))) > LONG


def _field(stream: Stream) -> list[str]:
    unfit = {"setfit", "tagger"} - {encoder_peer(stream)}
    return [name for name in CONTESTANTS if name not in unfit]


@cache
def _digest(stream: Stream) -> str:
    files = sorted(path for path in stream.folder.iterdir() if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]
