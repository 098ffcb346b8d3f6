"""The page's files, and the internal routes that it reads."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

from pydantic import JsonValue
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import EditAction, FeedbackIn, Name, Payload, Text, json_of, parse
from habitd.daemon.config.network import Right
from habitd.daemon.server.app import Core
from habitd.daemon.server.http import requests
from habitd.daemon.server.http.auth import Access, body_text
from habitd.daemon.server.http.control import Control
from habitd.daemon.server.web import dashboard
from habitd.daemon.tasks import curation
from habitd.store.errors import HabitError

LISTED = 100
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class Change(Payload):
    id: Name | None = None
    action: EditAction | None = None
    text: Text | None = None  # of a note
    answer: JsonValue = None  # of a trajectory


def page_routes(core: Core, access: Access, control: Control) -> list[Route]:
    async def curve(agent: Agent, _: Request) -> Any:
        return dashboard.curve(await core.accuracy.graded_answers(agent))

    async def inbox(agent: Agent, _: Request) -> Any:
        return dashboard.inbox(agent, core.reader)

    async def memories(agent: Agent, request: Request) -> Any:
        asked = request.query_params
        level, search = asked.get("level") or None, asked.get("search", "").strip() or None
        return await control.call(
            requests.ListMemories(
                agent=agent.name,
                level=level,
                search=search,
                everything="all" in asked,
                limit=LISTED,
            )
        )

    async def why(agent: Agent, request: Request) -> Any:
        id = request.query_params.get("id", "")
        return await control.call(requests.Why(agent=agent.name, id=id))

    async def cycles(agent: Agent, _: Request) -> Any:
        changes = dashboard.changes(agent, core.reader)
        adapters = await control.call(requests.ListAdapters(agent=agent.name))
        return [{**one, "changes": changes[one["adapter"]]} for one in adapters]

    async def edit(agent: Agent, id: str, action: EditAction) -> Any:
        return await control.call(requests.EditMemory(agent=agent.name, id=id, action=action))

    async def memory(agent: Agent, request: Request) -> Any:
        """An edit is a new memory in the old one's place, as the log never changes."""
        change = parse(Change, json_of(await body_text(request)))
        if change.id and change.action:
            return await edit(agent, change.id, change.action)
        old = None
        if change.id:
            old = await control.call(requests.ShowMemory(agent=agent.name, id=change.id))
        if old and old["level"] == "trajectory":
            feedback = parse(FeedbackIn, {"id": old["task"], "expected": change.answer})
            return await core.intake.feedback(agent, feedback).durable
        replaced = agent.memory.catalogue.notes.get(change.id or "")
        level = replaced.noted.level if replaced else "tip"
        if not change.text or level == "tool":
            raise HabitError("a note needs `text`, and a learnt tool can only be retired")
        id = await curation.add(agent, core.log, change.text, level, instead_of=replaced)
        return await edit(agent, id, "pin") if old and old["pinned"] else None

    def route(work: Callable[[Agent, Request], Awaitable[Any]], *rights: Right) -> Route:
        async def endpoint(request: Request) -> Response:
            caller, name = access.caller(request), request.path_params["agent"]
            for right in ("operate", *rights):
                caller.needs(right, name)
            reply = await work(core.agents[name], request)
            return JSONResponse(reply, headers={"cache-control": "no-store"})

        methods = ["POST" if rights else "GET"]
        return Route(f"/page/{{agent}}/{work.__name__}", endpoint, methods=methods)

    reading = [route(work) for work in (curve, inbox, memories, why, cycles)]
    return [*_assets(), *reading, route(memory, "teach")]


def _assets() -> list[Route]:
    def route(name: str, content: bytes) -> Route:
        async def endpoint(_: Request) -> Response:
            return Response(content, headers=_HEADERS, media_type=_TYPES[name.rpartition(".")[2]])

        return Route("/" if name == "index.html" else f"/page/{name}", endpoint)

    folder = files("habitd.daemon.server.web").iterdir()
    return [
        route(one.name, one.read_bytes()) for one in folder if one.name.rpartition(".")[2] in _TYPES
    ]
