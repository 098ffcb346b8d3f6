"""The public HTTP routes."""

from collections.abc import Callable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import FeedbackIn, ForgetIn, TaskIn, json_of, parse, task_of
from habitd.daemon.config.network import Right
from habitd.daemon.learning.jobs import TrainJob
from habitd.daemon.server.app import Core
from habitd.daemon.server.http import openai, requests
from habitd.daemon.server.http.auth import Access, body_text
from habitd.daemon.server.http.control import Control, control_routes
from habitd.daemon.server.http.ollama.routes import ollama_routes
from habitd.daemon.server.http.prometheus import Metrics
from habitd.daemon.server.web.routes import page_routes
from habitd.daemon.tasks.worker import result
from habitd.store.errors import Busy, Conflict, HabitError, NotFound, TooLarge, Unavailable

_STATUS: dict[type, int] = {
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    Busy: 429,
    Unavailable: 503,
}


def application(core: Core, access: Access, outages: Callable[[], list[str]] = list) -> Starlette:
    """`outages` names what keeps tasks from arriving, such as a lost broker."""
    api = _Api(core, access, outages)
    posts = {
        "tasks": api.task,
        "feedback": api.feedback,
        "train": api.train,
        "rollback": api.rollback,
        "forget": api.forget,
    }
    return Starlette(
        routes=[
            *(Route(f"/v1/agents/{{agent}}/{n}", f, methods=["POST"]) for n, f in posts.items()),
            *openai.openai_routes(core, access),
            *ollama_routes(core, access),
            *page_routes(core, access, api.control),
            Route("/v1/status", api.status),
            Route("/health", api.health),
            Route("/metrics", api.metrics),
            *control_routes(access, api.control),
        ],
        exception_handlers={
            HabitError: _refusal,
            HTTPException: _refusal,
            ClientDisconnect: _refusal,
        },
    )


class _Api:
    def __init__(self, core: Core, access: Access, outages: Callable[[], list[str]]) -> None:
        self.control = Control(core, outages)
        self._core, self._access, self._outages = core, access, outages
        self._metrics = Metrics(core, lambda: outages() + core.outages() + core.warnings())

    async def task(self, request: Request) -> Response:
        agent = self._agent(request, "ask")
        is_json = "json" in request.headers.get("content-type", "")
        body = (json_of if is_json else task_of)(await body_text(request))
        receipt = self._core.intake.task(agent, parse(TaskIn, body))
        await receipt.durable
        return JSONResponse(result(await self._core.workers.finished(agent.name, receipt.id)))

    async def feedback(self, request: Request) -> Response:
        agent = self._agent(request, "teach")
        feedback = parse(FeedbackIn, json_of(await body_text(request)))
        await self._core.intake.check_feedback(agent, feedback)
        receipt = self._core.intake.feedback(agent, feedback)
        await receipt.durable
        reply: dict[str, object] = {"id": receipt.id, "kind": "feedback"}
        advice, sees = self._core.advice, "operate" in self._access.caller(request).rights
        if feedback.comment and (note := await advice.on_comment(agent, receipt.id, feedback.wait)):
            reply["note"] = note if sees else note | {"changes": []}  # which quote others' tasks
        return JSONResponse(reply)

    async def train(self, request: Request) -> Response:
        self._core.scheduler.start(agent := self._agent(request, "operate", proof=True), TrainJob())
        return JSONResponse(self._core.scheduler.states[agent.name].for_status(), 202)

    async def rollback(self, request: Request) -> Response:
        agent = self._agent(request, "operate", proof=True)
        return JSONResponse(await self.control.call(requests.RollBack(agent=agent.name)))

    async def forget(self, request: Request) -> Response:
        agent = self._agent(request, "operate", proof=True)
        asked = parse(ForgetIn, json_of(await body_text(request)))
        return JSONResponse(await self._core.eraser.forget(agent.name, asked))

    async def status(self, request: Request) -> Response:
        (caller := self._access.caller(request)).needs("operate")
        status = await self.control.call(requests.Status())
        agents = {name: one for name, one in status["agents"].items() if caller.sees(name)}
        problems = status["problems"] if caller.agents is None else []
        return JSONResponse({"events": status["events"], "problems": problems, "agents": agents})

    async def health(self, request: Request) -> Response:
        """Open to anyone. Only an operator of all agents gets the problems, which name paths."""
        caller, down = self._access.caller(request), self._outages() + self._core.outages()
        problems = down + self._core.warnings()
        told = problems if "operate" in caller.rights and caller.agents is None else []
        status = "degraded" if problems else "ok"
        return JSONResponse({"status": status, "problems": told}, 503 if down else 200)

    async def metrics(self, request: Request) -> Response:
        (caller := self._access.caller(request)).needs("operate")
        return Response(await self._metrics.page(caller.sees), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _agent(self, request: Request, right: Right, *, proof: bool = False) -> Agent:
        caller, name = self._access.caller(request), request.path_params["agent"]
        caller.needs(right, name, proof=proof)
        return self._core.agents[name]


def _refusal(request: Request, error: Exception) -> JSONResponse:
    if not isinstance(error, HTTPException):
        headers = {"retry-after": "1"} if isinstance(error, Busy) else None
        error = HTTPException(_STATUS.get(type(error), 400), str(error), headers)
    detail: object = error.detail
    if request.url.path.startswith(openai.PATHS):
        kind = "server_error" if error.status_code >= 500 else "invalid_request_error"
        detail = {"message": detail, "type": kind, "param": None, "code": None}
    return JSONResponse({"error": detail}, error.status_code, error.headers)
