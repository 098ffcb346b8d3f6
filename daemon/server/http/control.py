"""The internal routes that the command line uses. Their token is in the data folder."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import (
    MOST_BYTES,
    Arm,
    FeedbackIn,
    ForgetIn,
    IdIn,
    NoteIn,
    TaskIn,
    json_of,
    parse,
)
from habitd.daemon.evaluation import arms
from habitd.daemon.learning import jobs
from habitd.daemon.learning.cycle import Cycle
from habitd.daemon.learning.estimate import estimate
from habitd.daemon.learning.knowledge import exchange
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.auth import OWNER, Access, body_text
from habitd.daemon.tasks import curation
from habitd.daemon.tasks.explain import MemoryInspector, describe_agent, verified_answers
from habitd.daemon.tasks.intake import checked_example
from habitd.store.errors import Conflict, NotFound


class Control:
    """Each public method is a route, and the request's JSON holds its arguments."""

    def __init__(self, core: Core, outages: Callable[[], list[str]]) -> None:
        self._core, self._outages = core, outages

    async def status(self) -> dict[str, Any]:
        status = await self._core.status()
        return status | {"problems": self._outages() + status["problems"]}

    async def rebuild(self) -> dict[str, int]:
        return await self._core.rebuild()

    async def forget(self, of: str | None, asked: Any) -> dict[str, Any]:
        return await self._core.eraser.forget(of, parse(ForgetIn, asked))

    async def form(self, agent: Agent) -> str:
        return agent.spec.output

    async def examples(
        self, agent: Agent, rows: list[Any], dry_run: bool = False
    ) -> dict[str, Any]:
        tally = await self._core.intake.examples(agent, rows, dry_run=dry_run)
        if dry_run:
            return asdict(tally)
        await self._core.reviewer.try_to_catch_up()
        await agent.memory.current()
        return asdict(tally)

    async def learn(self, agent: Agent, row: Any, reveal: bool) -> bool:
        """A task, its feedback, and the review of that. Returns whether the answer was right."""
        example, intake = checked_example(agent, row), self._core.intake
        task = TaskIn(input=example.input, subject=example.subject)
        receipt = intake.task(agent, task, unattended=True)
        await receipt.durable
        episode = (await self._core.workers.finished(agent.name, receipt.id)).episode
        assert episode
        reward = await agent.grade(episode.output, example.expected)
        expected = example.expected.value if reveal else None
        feedback = FeedbackIn(id=receipt.id, reward=reward, expected=expected)
        await intake.feedback(agent, feedback, unattended=True).durable
        await self._core.reviewer.try_to_catch_up()
        return reward == 1

    async def review(self) -> None:
        await self._core.reviewer.try_to_catch_up()

    async def memories(
        self,
        agent: Agent,
        level: str | None,
        search: str | None,
        everything: bool,
        limit: int | None,
        invented: bool,
    ) -> list[dict[str, Any]]:
        search = search and parse(NoteIn, {"text": search}).text
        return await self._accounts(agent).listing(
            level, search, everything=everything, limit=limit, invented=invented
        )

    async def memory(self, agent: Agent, id: str) -> dict[str, Any]:
        return await self._accounts(agent).show(_id(id))

    async def add(
        self, agent: Agent, text: str, level: curation.Level, pin: bool
    ) -> dict[str, Any]:
        id = await curation.add(agent, self._core.log, parse(NoteIn, {"text": text}).text, level)
        return await (self.tend(agent, id, "pin") if pin else self.memory(agent, id))

    async def tend(self, agent: Agent, id: str, action: curation.Action) -> dict[str, Any]:
        await curation.edit(agent, self._core.log, self._core.reader, _id(id), action)
        return await self.memory(agent, id)

    async def maintain(self, agent: Agent, replays: int) -> dict[str, int]:
        await self._core.reviewer.review(agent)
        done = await self._core.reviewer.maintain(agent, replays)
        names = {
            "replayed": "replay",
            "looked_up": "look-up",
            "merged": "merge",
            "retired": "retire",
        }
        return {name: done[action] for name, action in names.items()}

    async def why(self, agent: Agent, id: str) -> dict[str, Any]:
        return await self._accounts(agent).why(_id(id))

    async def check(self, agent: Agent, row: Any) -> None:
        checked_example(agent, row)

    async def score(self, agent: Agent, rows: list[Any], arm: Arm) -> list[dict[str, Any]]:
        batch = [(one.input, one.expected) for one in (checked_example(agent, row) for row in rows)]
        scores = await arms.score(agent, self._core.runtime.background, arm, batch)
        return [score.model_dump() for score in scores]

    async def train(self, agent: Agent, minutes: float | None) -> None:
        self._core.scheduler.start(agent, jobs.Train(minutes))

    async def estimate(self, agent: Agent, minutes: float | None) -> dict[str, Any]:
        job, _ = await Cycle(self._core.services, agent).build(minutes)
        return estimate(agent, job).model_dump()

    async def gate(self, agent: Agent) -> None:
        if not (gate := await jobs.pending_gate(agent)):
            raise Conflict(f"no adapter of {agent.name} is waiting for the gate")
        self._core.scheduler.start(agent, gate)

    async def ship(self, agent: Agent, minutes: float | None, hatch: str) -> None:
        self._core.scheduler.start(agent, jobs.Export(self._hatch(agent, hatch), minutes))

    async def take_back(self, agent: Agent, hatch: str) -> None:
        self._core.scheduler.start(agent, jobs.Import(self._hatch(agent, hatch)))

    async def practice(self, agent: Agent, minutes: float | None, train: bool) -> None:
        self._core.scheduler.start(agent, jobs.Practise(minutes, train))

    async def evolve(self, agent: Agent, minutes: float | None) -> None:
        self._core.scheduler.start(agent, jobs.Evolve(minutes))

    async def versions(self, agent: Agent) -> list[dict[str, Any]]:
        await agent.memory.current()
        history = enumerate(agent.memory.versions.history, 1)
        return [{"version": n, **one.model_dump(exclude={"kind", "agent"})} for n, one in history]

    async def knowledge(self, agent: Agent) -> list[dict[str, Any]]:
        await self._core.reviewer.try_to_catch_up()
        return await exchange.export_notes(agent)

    async def take_in(
        self, agent: Agent, notes: list[Any], dry_run: bool = False
    ) -> dict[str, Any]:
        return await exchange.import_notes(agent, self._core.log, notes, dry_run=dry_run)

    async def dataset(self, agent: Agent) -> dict[str, Any]:
        taught = await verified_answers(agent, self._core.reader)
        return {"agent": describe_agent(agent), "lessons": taught}

    async def served(self, agent: Agent) -> dict[str, str]:
        if not (adapter := agent.adapters.serving().adapter):
            raise NotFound(f"{agent.name} serves no adapter: `habitd train {agent.name}` makes one")
        return {
            "adapter": adapter,
            "home": str(agent.adapters.home(adapter)),
            "system": agent.prompter.system,
        }

    async def calibrate(self, agent: Agent) -> None:
        self._core.scheduler.start(agent, jobs.Calibrate())

    async def cycle(self, agent: Agent) -> dict[str, Any] | None:
        job = self._core.scheduler.states.get(agent.name)
        return job.for_status() if job else None

    async def adapters(self, agent: Agent) -> list[dict[str, Any]]:
        serving, listed = agent.adapters.serving().adapter, []
        for adapter in agent.adapters.all():
            trained, verdict = adapter.trained, adapter.verdict
            facts = {
                "adapter": adapter.id,
                "state": adapter.state,
                "serving": adapter.id == serving,
                "created": adapter.at,
                "parent": trained.parent,
                "tasks": len(trained.tasks),
                "training": trained.report,
            }
            shown = {"provisional", "fixed", "broke", "reason"}
            listed.append(
                facts | (verdict.model_dump(include=shown) if verdict else dict.fromkeys(shown))
            )
        return listed

    async def rollback(self, agent: Agent) -> dict[str, str | None]:
        withdrawn = await self._core.scheduler.roll_back(agent)
        return {"rolled_back": withdrawn, "adapter": agent.adapters.serving().adapter}

    def _hatch(self, agent: Agent, name: str) -> Path:
        return self._core.folder.transit / agent.name / Path(name).name

    def _accounts(self, agent: Agent) -> MemoryInspector:
        return MemoryInspector(agent, self._core.reader)


def _id(id: str) -> str:
    return parse(IdIn, {"id": id}).id


def control_routes(core: Core, access: Access, control: Control) -> list[Route]:
    def route(name: str, method: Callable[..., Awaitable[Any]]) -> Route:
        async def endpoint(request: Request) -> JSONResponse:
            if access.caller(request) is not OWNER:
                raise HTTPException(401, "this route is for the habitd command")
            arguments = json_of(await body_text(request, 1024 * MOST_BYTES))
            if "agent" in arguments:
                arguments["agent"] = core.agents[arguments["agent"]]
            return JSONResponse(await method(**arguments))

        return Route(f"/{name}", endpoint, methods=["POST"])

    return [route(name, getattr(control, name)) for name in vars(Control) if name[0] != "_"]
