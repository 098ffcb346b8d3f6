"""The internal routes that the command line uses. Their token is in the data folder."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from habitd.daemon.core import Core
from habitd.daemon.fast import arms
from habitd.daemon.fast.intake import checked_example
from habitd.daemon.payloads import MOST_BYTES, FeedbackIn, TaskIn, json_of
from habitd.daemon.roster import Agent
from habitd.daemon.transport.requests import body_text


class Control:
    """Each public method is a route, and the request's JSON holds its arguments."""

    def __init__(self, core: Core, outages: Callable[[], list[str]]) -> None:
        self._core, self._outages = core, outages

    async def status(self) -> dict[str, Any]:
        status = await self._core.status()
        return status | {"problems": self._outages() + status["problems"]}

    async def rebuild(self) -> dict[str, int]:
        return await self._core.rebuild()

    async def form(self, agent: Agent) -> str:
        return agent.prompter.spec.output

    async def examples(self, agent: Agent, rows: list[Any]) -> dict[str, Any]:
        tally = await self._core.intake.examples(agent, rows)
        await agent.bank.current()
        return asdict(tally)

    async def learn(self, agent: Agent, row: Any, reveal: bool) -> bool:
        """A live task, then its feedback. Returns whether the answer was right."""
        example, intake = checked_example(agent, row), self._core.intake
        receipt = intake.task(agent, TaskIn(input=example.input, subject=example.subject))
        await receipt.durable
        episode = (await self._core.fast.finished(agent.name, receipt.id)).episode
        assert episode
        correct = await asyncio.to_thread(agent.form.same, episode.output, example.expected)
        expected = example.expected if reveal else None
        feedback = FeedbackIn(id=receipt.id, reward=float(correct), expected=expected)
        await intake.feedback(agent, feedback).durable
        return correct

    async def check(self, agent: Agent, row: Any) -> None:
        checked_example(agent, row)

    async def score(self, agent: Agent, rows: list[Any], arm: str) -> list[dict[str, Any]]:
        batch = [checked_example(agent, row) for row in rows]
        return list(map(asdict, await arms.score(agent, self._core.runtime.background, arm, batch)))

    async def train(self, agent: Agent, minutes: float | None) -> None:
        self._core.slow.start(agent, minutes)

    async def cycle(self, agent: Agent) -> dict[str, Any] | None:
        run = self._core.slow.runs.get(agent.name)
        return run.describe() if run else None

    async def adapters(self, agent: Agent) -> list[dict[str, Any]]:
        serving, listed = agent.shelf.serving().adapter, []
        for adapter in agent.shelf.all():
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
        return await self._core.slow.roll_back(agent)


def control_routes(core: Core, token: str, outages: Callable[[], list[str]]) -> list[Route]:
    def route(name: str, method: Callable[..., Awaitable[Any]]) -> Route:
        async def endpoint(request: Request) -> JSONResponse:
            offered = request.headers.get("authorization", "").encode()
            if not secrets.compare_digest(offered, f"Bearer {token}".encode()):
                raise HTTPException(401, "this route is for the habitd command")
            arguments = json_of(await body_text(request, 1024 * MOST_BYTES))
            if "agent" in arguments:
                arguments["agent"] = core.agents[arguments["agent"]]
            return JSONResponse(await method(**arguments))

        return Route(f"/{name}", endpoint, methods=["POST"])

    control = Control(core, outages)
    return [route(name, getattr(control, name)) for name in vars(Control) if name[0] != "_"]
