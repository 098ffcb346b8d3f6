"""Ollama's routes. A model is an agent, with the tag `latest`."""

import hashlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from habitd.daemon.agent.payloads import MOST_BYTES, parse, validate
from habitd.daemon.server.app import Core
from habitd.daemon.server.http import openai
from habitd.daemon.server.http.auth import Access, Caller
from habitd.daemon.server.http.ollama.replies import NDJSON, Reply, timestamp
from habitd.daemon.server.http.ollama.requests import Asking, Chat, Generate, Named
from habitd.store.errors import HabitError

VERSION = "0.12.0"  # as Ollama's: clients compare it with the least that they need
_DETAILS = {
    "parent_model": "",
    "format": "gguf",
    "family": "habitd",
    "families": ["habitd"],
    "parameter_size": "",
    "quantization_level": "",
}

N = TypeVar("N", bound=Named)
Handler = Callable[[Caller, Request], Awaitable[Response]]


def ollama_routes(core: Core, access: Access) -> list[Route]:
    def route(name: str, handler: Handler, *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            (caller := access.caller(request)).needs("ask")
            return await handler(caller, request)

        return Route(f"/api/{name}", endpoint, methods=methods)

    api = _Api(core)
    return [
        route("version", api.version, "GET"),
        route("tags", api.models, "GET"),
        route("ps", api.models, "GET"),
        route("show", api.show, "POST"),
        route("pull", api.pull, "POST"),
        route("chat", partial(api.answer, Chat), "POST"),
        route("generate", partial(api.answer, Generate), "POST"),
        *(route(name, api.no_embeddings, "POST") for name in ("embed", "embeddings")),
        *(route(name, api.read_only, "POST") for name in ("create", "copy", "push")),
        route("delete", api.read_only, "DELETE"),
    ]


class _Api:
    def __init__(self, core: Core) -> None:
        self._core, self._loaded = core, timestamp(time.time())

    async def version(self, caller: Caller, request: Request) -> Response:
        return JSONResponse({"version": VERSION})

    async def models(self, caller: Caller, request: Request) -> Response:
        """All of them are always loaded."""
        names = filter(caller.sees, openai.model_names(self._core))
        return JSONResponse({"models": [self._listed(_tagged(name)) for name in names]})

    async def show(self, caller: Caller, request: Request) -> Response:
        """Leaves out the instructions, which a caller who may only ask is not told."""
        _, name, _ = await self._read(Named, caller, request)
        info: dict[str, Any] = {"general.architecture": "habitd", "general.basename": name}
        agent, upstream = self._core.agents.get(name), name in self._core.cascades
        if agent and not upstream:
            size = agent.spec.max_prompt_tokens + agent.spec.max_output_tokens
            info["habitd.context_length"] = size
        calls = upstream or not agent or agent.spec.output in ("text", "tool_call")
        shown = {"modified_at": self._loaded, "details": _DETAILS, "model_info": info}
        shown |= dict.fromkeys(("modelfile", "parameters", "template"), "")
        return JSONResponse(shown | {"capabilities": ["completion", *["tools"] * calls]})

    async def pull(self, caller: Caller, request: Request) -> Response:
        """There is nothing to download."""
        asked, _, _ = await self._read(Named, caller, request)
        kind = NDJSON if asked.streams else "application/json"
        return Response('{"status": "success"}\n', media_type=kind)

    async def answer(self, kind: type[Asking], caller: Caller, request: Request) -> Response:
        asked, name, size = await self._read(kind, caller, request)
        reply, key = Reply(asked), request.headers.get("idempotency-key")
        if not asked.said():
            return reply.to_loading()
        return reply.of(await openai.reply(self._core, caller, asked.as_openai(name), size, key))

    async def no_embeddings(self, caller: Caller, request: Request) -> Response:
        raise HTTPException(501, "habitd serves no embeddings")

    async def read_only(self, caller: Caller, request: Request) -> Response:
        raise HTTPException(501, "habitd's models are its agents: change them in its config")

    async def _read(self, kind: type[N], caller: Caller, request: Request) -> tuple[N, str, int]:
        """The request, its model's name without the tag, and its size in bytes."""
        body, size = await openai.chat_body(self._core, request)
        asked = (parse if size <= MOST_BYTES else validate)(kind, body)  # upstream takes more
        if not (given := asked.model or asked.name):
            raise HabitError("`model` is missing")
        named = (one for one in openai.model_names(self._core) if _tagged(one) == _tagged(given))
        caller.needs("ask", name := next(named, given.removesuffix(":latest")))
        return asked, openai.known_model(self._core, name), size

    def _listed(self, name: str) -> dict[str, Any]:
        digest = hashlib.sha256(f"{self._core.runtime.base} {name}".encode()).hexdigest()
        listed = {"name": name, "model": name, "modified_at": self._loaded, "digest": digest}
        return listed | {"size": 0, "details": _DETAILS}


def _tagged(name: str) -> str:
    return name if ":" in name else f"{name}:latest"
