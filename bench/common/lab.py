"""Drives a stream's agent as the commands do: in this process, or in a running daemon."""

import argparse
import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from common.harness import ResultCache, Stream
from habitd.daemon.agent.payloads import Arm, FeedbackIn, TaskIn
from habitd.daemon.cli.client import DaemonClient, daemon_address
from habitd.daemon.config.job import Stage, StageTask, TrainingJob
from habitd.daemon.config.schema import Config
from habitd.daemon.evaluation.gate import Evidence, GateDecision, decide
from habitd.daemon.learning.cycle import Cycle
from habitd.daemon.learning.jobs import Job
from habitd.daemon.learning.results import JobState
from habitd.daemon.learning.trainer_process import job_folder
from habitd.daemon.models import runtime
from habitd.daemon.models.base import BATCH, Completion, Policy, Request, final
from habitd.daemon.server.app import Core
from habitd.daemon.server.http import requests
from habitd.daemon.server.http.control import Control
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError
from habitd.store.events import Judged, Revised
from habitd.store.folder import Folder

Row = dict[str, Any]

AMPLE_MINUTES = 600  # a cycle then ends by its passes, so that a busy machine changes no figure


@dataclass(frozen=True)
class Run:
    stream: Stream
    cache: ResultCache
    tests: list[Row]
    train_rows: int
    passes: float

    @classmethod
    def of(
        cls, options: argparse.Namespace, stream: Stream, part: object, rows: int, tests: int
    ) -> "Run":
        """A part's run on so many training rows, with cycles of one pass."""
        cache = ResultCache(options.out, stream, (part, rows))
        return cls(stream, cache, stream.rows("test", options.test_rows or tests), rows, passes=1)

    def once(self, name: str, work: Callable[[], Coroutine[None, None, Any]]) -> Any:
        return self.cache.once(name, lambda: asyncio.run(work()))

    def scored(self, name: str, work: Callable[[], Coroutine[None, None, Any]]) -> list[Any]:
        """Like `once`, for a result that depends on the number of test rows."""
        return self.once(f"{name}-{len(self.tests)}", work)


class Lab:
    """An agent in this process. No other code of the benchmarks calls `Control`."""

    def __init__(self, core: Core, name: str) -> None:
        self.core, self.agent, self._control = core, core.agents[name], Control(core, list)

    async def teach(self, rows: list[Row]) -> None:
        await self._call(requests.ImportExamples, rows=rows)

    async def learn(self, rows: list[Row], *, reveal: bool) -> list[bool]:
        return [await self._call(requests.Learn, row=row, reveal=reveal) for row in rows]

    async def maintain(self, replays: int) -> None:
        await self._call(requests.Maintain, replays=replays)

    async def add_tip(self, text: str) -> str:
        """Returns its id."""
        return (await self._call(requests.AddNote, text=text))["id"]

    async def correct(self, input: Any, expected: Any, comment: str) -> None:
        """Asks, and then gives feedback on the answer."""
        intake = self.core.intake
        await (task := intake.task(self.agent, TaskIn(input=input))).durable
        await self.core.workers.finished(self.agent.name, task.id)
        feedback = FeedbackIn(id=task.id, expected=expected, comment=comment)
        await intake.feedback(self.agent, feedback).durable

    async def state_of(self, memory: str) -> str:
        return (await self._call(requests.ShowMemory, id=memory))["state"]

    async def restore(self, memory: str) -> None:
        await self._call(requests.EditMemory, id=memory, action="restore")

    async def export_notes(self) -> list[Row]:
        return await self._call(requests.ExportNotes)

    async def import_notes(self, notes: list[Row]) -> int:
        """Returns how many were taken."""
        return (await self._call(requests.ImportNotes, notes=notes))["imported"]

    async def scores(self, rows: list[Row], arm: Arm = "served") -> list[Row]:
        batches = (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))
        scored = [await self._call(requests.Evaluate, rows=some, arm=arm) for some in batches]
        return [one.model_dump() for some in scored for one in some]

    async def score(self, rows: list[Row], arm: Arm = "served") -> list[bool]:
        return [one["correct"] for one in await self.scores(rows, arm)]

    async def train(self, rule: Callable[[Evidence], GateDecision] = decide) -> Row:
        result = await Cycle(self.core.services, self.agent, rule=rule).run()
        return result.model_dump(mode="json")

    async def candidate(self, minutes: float, edit: Callable[[TrainingJob], TrainingJob]) -> str:
        """Trains an adapter on the edited job, and logs it with no verdict. Returns its id."""
        cycle = Cycle(self.core.services, self.agent)
        await self.core.services.reviewer.try_to_catch_up()
        job, lineage = await cycle.build(minutes)
        await self.core.log.append(trained := await cycle.train(edit(job), lineage))
        return trained.adapter

    async def train_and_serve(
        self,
        minutes: float | None = None,
        edit: Callable[[TrainingJob], TrainingJob] = lambda job: job,
        *,
        knowledge: bool = True,
    ) -> Row:
        """Trains an adapter, and serves it with its notes, untested. Returns the report.

        Without `knowledge`, a cycle in stages has no rounds and no notes, and so is GRPO alone.
        """
        services, name = self.core.services, self.agent.name
        await services.reviewer.try_to_catch_up()
        cycle = Cycle(services, self.agent)
        job, lineage = await cycle.build(minutes)
        job = edit(job)
        if knowledge:
            trained = await cycle.train(job, lineage)
        else:

            async def bare(*_: object) -> Stage:
                return Stage(tasks=[StageTask(memory=one.memory) for one in job.reinforced])

            with job_folder(services.folder) as folder:
                pauser = services.runtime.pauser
                report = await services.trainer(job, folder, cycle.report, pauser, bare)
                trained = await cycle.register(folder, lineage, report)
        adapter = trained.adapter
        counts = dict.fromkeys(("held_out", "tested", "fixed", "broke"), 0)
        await self.core.log.append(
            trained,
            Judged(agent=name, adapter=adapter, promoted=True, reason="untested", **counts),
            Revised(agent=name, cause="promotion", adapter=adapter, adopted=trained.evolved),
        )
        return trained.report

    async def run(self, job: Job) -> Row:
        result = await job.run(self.core.services, self.agent, lambda _: None)
        return result.model_dump(mode="json")

    async def _call(self, kind: type[requests.AgentRequest[Any]], **fields: Any) -> Any:
        return await self._control.call(kind(agent=self.agent.name, **fields))


@dataclass(frozen=True)
class DaemonControl:
    """An agent in a running daemon. No other code of the benchmarks calls the control routes."""

    folder: Folder
    agent: str

    async def teach(self, rows: list[Row]) -> None:
        await self._call(requests.ImportExamples(agent=self.agent, rows=rows))

    async def review(self) -> None:
        await self._call(requests.Review())

    async def start_cycle(self, minutes: float | None = None, *, quick: bool = False) -> None:
        await self._call(requests.Train(agent=self.agent, minutes=minutes, quick=quick))

    async def status(self) -> Row:
        return (await self._call(requests.Status()))["agents"][self.agent]

    async def cycle(self) -> JobState | None:
        """The latest job. None if there was none since a start."""
        return await self._call(requests.GetJob(agent=self.agent))

    async def last_training(self) -> Row:
        return (await self._call(requests.ListAdapters(agent=self.agent)))[-1]["training"]

    async def _call(self, request: requests.Request[Any]) -> Any:
        if not (address := daemon_address(self.folder)):
            raise HabitError("the daemon is down")
        async with DaemonClient.open(*address) as client:
            return await client.call(request)


class CachingPolicy:
    """Decoding is greedy, so a request that two rows of a table share is answered once."""

    completions: ClassVar[dict[tuple[str, str, Request], Completion]] = {}

    def __init__(self, policy: Policy, base: str) -> None:
        self._policy, self._base = policy, base

    async def generate(self, request: Request) -> AsyncIterator[Completion]:
        adapter = sha256(Path(request.adapter)) if request.adapter else ""
        key = (self._base, adapter, replace(request, drafts=(), adapter=None))
        if key not in self.completions:
            self.completions[key] = await final(self._policy.generate(request))
        yield self.completions[key]


@asynccontextmanager
async def open_lab(
    run: Run,
    name: str,
    *,
    anew: bool = False,
    copy_of: str | None = None,
    sections: dict[str, Row] | None = None,
    timed: bool = False,
    **keys: object,
) -> AsyncIterator[Lab]:
    """Opens the data folder `name`. `keys` override the agent's config, and `sections` the rest.

    Shortcuts are off, as they would bypass the abilities that are measured. Work that is `timed`
    gets no cached completions.
    """
    stream, folder = run.stream, run.cache.folder / name
    if anew or copy_of:  # an interrupted part must not count twice
        shutil.rmtree(folder, ignore_errors=True)
    if copy_of:
        shutil.copytree(run.cache.folder / copy_of, folder)
    table = stream.config | {"data_dir": folder}
    table["agents"][stream.agent] |= {"shortcuts": False, **keys}
    table["train"] = table.get("train", {}) | {"passes": run.passes or 1, "minutes": AMPLE_MINUTES}
    table |= {name: table.get(name, {}) | section for name, section in (sections or {}).items()}
    settings = Config.model_validate(table, context={"folder": stream.folder})
    async with Core.open(settings, runtime.load if timed else _caching_runtime) as core:
        yield Lab(core, stream.agent)


@asynccontextmanager
async def _caching_runtime(settings: Config) -> AsyncIterator[runtime.Runtime]:
    async with runtime.load(settings) as real:
        yield replace(real, background=CachingPolicy(real.background, real.base))
