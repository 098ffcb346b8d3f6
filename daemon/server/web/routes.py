"""The page's files, and the internal routes that it calls."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any, TypeVar

from pydantic import ConfigDict, Field
from pydantic_core import to_jsonable_python
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import (
    PATIENCE,
    FeedbackIn,
    IdIn,
    Name,
    NoteIn,
    Payload,
    json_of,
    parse,
)
from habitd.daemon.config.network import Right
from habitd.daemon.server.app import Core
from habitd.daemon.server.http import requests
from habitd.daemon.server.http.auth import Access, body_text
from habitd.daemon.server.http.control import Control
from habitd.daemon.server.web import memories, overview, training, upload
from habitd.daemon.server.web.answers import Answers
from habitd.store.history import TaskFilter

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}

P = TypeVar("P", bound=Payload)
Work = Callable[[Agent, Request], Awaitable[Any]]


class Query(Payload):
    """The parameters of a GET, of which each route reads a few."""

    model_config = ConfigDict(strict=False)

    id: Name = ""
    expected: bool = False
    search: str = ""
    level: str = ""
    only: TaskFilter = "asked"
    everything: bool = False
    start: int = Field(0, ge=0)
    until: int = Field(2**62, ge=0, le=2**62)


def page_routes(core: Core, access: Access, control: Control) -> list[Route]:
    """Each of an agent's routes needs `operate`, and those that teach need `teach` too."""
    routes = _assets()

    def route(method: str, *rights: Right, proof: bool = False) -> Callable[[Work], None]:
        def register(work: Work) -> None:
            async def endpoint(request: Request) -> Response:
                caller, name = access.caller(request), request.path_params["agent"]
                for right in ("operate", *rights):
                    caller.needs(right, name, proof=proof)
                return _reply(await work(core.agents[name], request))

            routes.append(Route(f"/page/{{agent}}/{work.__name__}", endpoint, methods=[method]))

        return register

    async def session(request: Request) -> Response:
        (caller := access.caller(request)).needs("operate")
        return _reply({"proven": caller.proven})

    @route("GET")
    async def home(agent: Agent, _: Request) -> Any:
        return await overview.overview(core, agent)

    @route("GET")
    async def inbox(agent: Agent, _: Request) -> Any:
        return Answers(core, agent).to_review()

    @route("GET")
    async def history(agent: Agent, request: Request) -> Any:
        asked = _query(request)
        return await Answers(core, agent).history(
            asked.search, asked.only, asked.start, asked.until
        )

    @route("GET")
    async def answer(agent: Agent, request: Request) -> Any:
        return Answers(core, agent).row(_query(request).id)

    @route("GET")
    async def why(agent: Agent, request: Request) -> Any:
        return await Answers(core, agent).trace(_query(request).id)

    @route("GET")
    async def form(agent: Agent, request: Request) -> Any:
        return await Answers(core, agent).form(_query(request).id)

    @route("GET")
    async def result(agent: Agent, request: Request) -> Any:
        asked = _query(request)
        return await Answers(core, agent).result(asked.id, expected=asked.expected)

    @route("POST", "teach")
    async def query(agent: Agent, request: Request) -> Any:
        return await Answers(core, agent).run((await _body(NoteIn, request)).text)

    @route("POST", "teach")
    async def grade(agent: Agent, request: Request) -> Any:
        return await Answers(core, agent).grade(await _body(FeedbackIn, request))

    @route("POST", "teach")
    async def undo(agent: Agent, request: Request) -> Any:
        return await Answers(core, agent).undo((await _body(IdIn, request)).id)

    @route("GET")
    async def listing(agent: Agent, request: Request) -> Any:
        asked = _query(request)
        level, search = asked.level or None, asked.search.strip() or None
        return await memories.page(
            core, agent, level, search, asked.start, everything=asked.everything
        )

    @route("POST", "teach")
    async def memory(agent: Agent, request: Request) -> Any:
        return await memories.change(core, agent, await _body(memories.Change, request))

    @route("POST", "teach")
    async def try_note(agent: Agent, request: Request) -> Any:
        return await core.advice.on_note(agent, (await _body(IdIn, request)).id, PATIENCE)

    @route("POST", "teach")
    async def try_comment(agent: Agent, request: Request) -> Any:
        return await core.advice.on_comment(agent, (await _body(IdIn, request)).id, PATIENCE)

    @route("POST", "teach")
    async def examples(agent: Agent, request: Request) -> Any:
        return await upload.receive(core, agent, request)

    @route("GET")
    async def adapters(agent: Agent, _: Request) -> Any:
        return await training.state(core, agent)

    @route("GET")
    async def estimate(agent: Agent, _: Request) -> Any:
        return await control.call(requests.EstimateTraining(agent=agent.name))

    @route("POST", proof=True)
    async def gate(agent: Agent, _: Request) -> Any:
        return await control.call(requests.Gate(agent=agent.name))

    @route("POST", proof=True)
    async def stop(agent: Agent, _: Request) -> Any:
        return await training.stop(core, agent)

    return [*routes, Route("/page/session", session)]


def _query(request: Request) -> Query:
    return parse(Query, dict(request.query_params))


async def _body(kind: type[P], request: Request) -> P:
    return parse(kind, json_of(await body_text(request)))


def _reply(value: object) -> Response:
    return JSONResponse(to_jsonable_python(value), headers={"cache-control": "no-store"})


def _assets() -> list[Route]:
    def route(name: str, content: bytes) -> Route:
        async def endpoint(_: Request) -> Response:
            return Response(content, headers=_HEADERS, media_type=_TYPES[name.rpartition(".")[2]])

        return Route("/" if name == "index.html" else f"/page/{name}", endpoint)

    folder = files("habitd.daemon.server.web").iterdir()
    return [
        route(one.name, one.read_bytes()) for one in folder if one.name.rpartition(".")[2] in _TYPES
    ]
