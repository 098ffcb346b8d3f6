"""A stream's agent on a data folder of its own, driven as the commands drive it."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from habitd.daemon.config.schema import Config
from habitd.daemon.models import runtime
from habitd.daemon.models.base import BATCH, Generation, Policy, TokenRequest
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.control import Control
from habitd.store.adapters import sha256
from harness import Parts, Stream

Row = dict[str, Any]

NO_HURRY = 600  # minutes: a cycle ends by its passes, so that a busy machine changes no figure


@dataclass(frozen=True)
class Run:
    stream: Stream
    parts: Parts
    tests: list[Row]
    train_rows: int
    passes: float
    train_under_noise: bool = False

    def once(self, name: str, work: Callable[[], Coroutine[None, None, Any]]) -> Any:
        return self.parts.once(name, lambda: asyncio.run(work()))

    def scored(self, name: str, work: Callable[[], Coroutine[None, None, Any]]) -> list[bool]:
        return self.once(f"{name}-{len(self.tests)}", work)


class Remembering:
    """Decoding is greedy, so a request that two rows of a table share is answered once."""

    answers: ClassVar[dict[tuple[str, ...], Generation]] = {}

    def __init__(self, policy: Policy, base: str) -> None:
        self._policy, self._base = policy, base

    async def generate(self, request: TokenRequest) -> Generation:
        adapter = sha256(Path(request.adapter)) if request.adapter else ""
        key = (self._base, adapter, request.model_dump_json(exclude={"drafts", "adapter"}))
        if key not in self.answers:
            self.answers[key] = await self._policy.generate(request)
        return self.answers[key]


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
        return [one["correct"] for one in await self.scores(rows, arm)]

    async def scores(self, rows: list[Row], arm: str = "served") -> list[Row]:
        batches = (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))
        return [one for some in batches for one in await self.control.score(self.agent, some, arm)]


@asynccontextmanager
async def lab(
    run: Run,
    name: str,
    *,
    anew: bool = False,
    copy_of: str | None = None,
    sections: dict[str, Row] | None = None,
    timed: bool = False,
    **keys: object,
) -> AsyncIterator[Lab]:
    """`keys` are the agent's. No shortcut is calibrated, so that each ability has its say.

    Work that is `timed` gets no answer for free from an earlier row.
    """
    stream, folder = run.stream, run.parts.folder / name
    if anew or copy_of:  # an interrupted part must not count twice
        shutil.rmtree(folder, ignore_errors=True)
    if copy_of:
        shutil.copytree(run.parts.folder / copy_of, folder)
    table = stream.config | {"data_dir": folder}
    table["agents"][stream.agent] |= {"shortcuts": False, **keys}
    table["train"] = table.get("train", {}) | {"passes": run.passes or 1, "minutes": NO_HURRY}
    table |= {name: table.get(name, {}) | section for name, section in (sections or {}).items()}
    settings = Config.model_validate(table, context={"folder": stream.folder})
    async with Core.open(settings, runtime.load if timed else _load) as core:
        yield Lab(core, stream.agent)


@asynccontextmanager
async def _load(settings: Config) -> AsyncIterator[runtime.Runtime]:
    async with runtime.load(settings) as real:
        yield replace(real, background=Remembering(real.background, real.base))
