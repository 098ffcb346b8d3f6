"""What every peer is given, and what every contestant returns."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel, JsonValue

from common.harness import Stream
from habitd.daemon.cli.batches import TIMED
from habitd.daemon.config.load import load
from habitd.daemon.outputs.actions import ActionSpace
from habitd.store.outputs import Output


class Answers(BaseModel):
    outputs: list[JsonValue]  # one for each test row; None where there is no answer
    ms: list[float]  # of the first rows, which were asked singly
    seconds: float  # of learning, by the clock
    details: dict[str, JsonValue] = {}  # such as a searched rate; never text of the data


class Workload:
    """A stream's first rows, without the test rows' answers, and the seconds to learn from them."""

    def __init__(self, stream: Stream, examples: int, test_rows: int, seconds: float) -> None:
        self.agent, self.seconds = stream.agent, seconds
        self.settings = load(stream.folder / "config.toml")
        self.spec = self.settings.agents[stream.agent]
        self.format = ActionSpace(self.spec, ()).format
        train = stream.rows("train", examples)
        self.inputs = [str(Output.of(row["input"])) for row in train]
        self.expected = [self.format.check(Output.of(row["expected"])) for row in train]
        self.asked = [str(Output.of(row["input"])) for row in stream.rows("test", test_rows)]


def singly(ask: Callable[[Any], Any], questions: Iterable[Any]) -> tuple[list[Any], list[float]]:
    """Each question's answer, and the milliseconds of as many as `habitd eval` times."""
    answers, ms = [], []
    for question in questions:
        start = time.perf_counter()
        answers.append(ask(question))
        ms.append(1000 * (time.perf_counter() - start))
    return answers, ms[:TIMED]
