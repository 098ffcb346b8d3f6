"""A stream's agent on a data folder of its own, driven as the commands drive it."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from habitd.daemon import config, runtime
from habitd.daemon.agent.policy import BATCH, Generation, Policy, Request
from habitd.daemon.core import Core
from habitd.daemon.transport.control import Control
from harness import Stream

Row = dict[str, Any]

NO_HURRY = 600  # minutes: a cycle ends by its passes, so that a busy machine changes no figure


class Remembering:
    """Decoding is greedy, so a request that two rows of a table share is answered once."""

    def __init__(self, policy: Policy, answers: dict[str, Generation]) -> None:
        self._policy, self._answers = policy, answers

    async def generate(self, request: Request) -> Generation:
        if (key := request.model_dump_json(exclude={"drafts"})) not in self._answers:
            self._answers[key] = await self._policy.generate(request)
        return self._answers[key]


class Lab:
    def __init__(self, core: Core, name: str) -> None:
        self.core, self.agent, self.control = core, core.agents[name], Control(core, list)

    async def teach(self, rows: list[Row]) -> None:
        await self.control.examples(self.agent, rows)

    async def learn(self, rows: list[Row], *, reveal: bool) -> list[bool]:
        return [await self.control.learn(self.agent, row, reveal) for row in rows]

    async def train(self) -> dict[str, Any]:
        return asdict(await self.core.cycle.run(self.agent, None, lambda _: None))

    async def score(self, rows: list[Row], arm: str = "served") -> list[bool]:
        batches = (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))
        scores = [await self.control.score(self.agent, batch, arm) for batch in batches]
        return [one["correct"] for batch in scores for one in batch]


_ANSWERS: dict[Path, dict[str, Generation]] = {}


@asynccontextmanager
async def lab(
    stream: Stream, folder: Path, passes: float = 1, *, anew: bool = False, **keys: object
) -> AsyncIterator[Lab]:
    """`keys` are the agent's. Every task takes the full route, so that each ability has its say."""
    if anew:  # an interrupted part must not count twice
        shutil.rmtree(folder, ignore_errors=True)
        _ANSWERS.pop(folder, None)
    table = stream.config | {"data_dir": folder}
    table["agents"][stream.agent] |= {"shortcuts": False, **keys}
    table["train"] = table.get("train", {}) | {"passes": passes, "minutes": NO_HURRY}
    settings = config.Config.model_validate(table, context={"folder": stream.folder})

    @asynccontextmanager
    async def load(settings: config.Config) -> AsyncIterator[runtime.Runtime]:
        async with runtime.load(settings) as real:
            answers = _ANSWERS.setdefault(folder, {})
            yield replace(real, background=Remembering(real.background, answers))

    async with Core.open(settings, load) as core:
        yield Lab(core, stream.agent)
