"""The public HTTP routes."""

from collections.abc import Callable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from habitd.daemon.core import Core
from habitd.daemon.fast.loop import result
from habitd.daemon.payloads import FeedbackIn, TaskIn, json_of, parse, task_of
from habitd.daemon.transport.control import control_routes
from habitd.daemon.transport.requests import body_text
from habitd.store.errors import Conflict, HabitError, NotFound, TooLarge, Unavailable

_STATUS: dict[type, int] = {NotFound: 404, Conflict: 409, TooLarge: 413, Unavailable: 503}


def application(core: Core, token: str, outages: Callable[[], list[str]] = list) -> Starlette:
    """`outages` names what keeps tasks from arriving, such as a lost broker."""

    async def task(request: Request) -> JSONResponse:
        agent = core.agents[request.path_params["agent"]]
        is_json = "json" in request.headers.get("content-type", "")
        body = (json_of if is_json else task_of)(await body_text(request))
        receipt = core.intake.task(agent, parse(TaskIn, body))
        await receipt.durable
        return JSONResponse(result(await core.fast.finished(agent.name, receipt.id)))

    async def feedback(request: Request) -> JSONResponse:
        agent = core.agents[request.path_params["agent"]]
        receipt = core.intake.feedback(agent, parse(FeedbackIn, json_of(await body_text(request))))
        await receipt.durable
        return JSONResponse({"id": receipt.id, "kind": "feedback"})

    async def health(_: Request) -> JSONResponse:
        down = outages() + core.outages()
        problems = down + core.warnings()
        status = "down" if down else "degraded" if problems else "ok"
        return JSONResponse({"status": status, "problems": problems}, 503 if down else 200)

    return Starlette(
        routes=[
            Route("/v1/agents/{agent}/tasks", task, methods=["POST"]),
            Route("/v1/agents/{agent}/feedback", feedback, methods=["POST"]),
            Route("/health", health),
            Mount("/control", routes=control_routes(core, token, outages)),
        ],
        exception_handlers={HabitError: _refusal, HTTPException: _refusal},
    )


def _refusal(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    return JSONResponse({"error": str(error)}, _STATUS.get(type(error), 400))
