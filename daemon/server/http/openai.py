"""OpenAI's routes. A local answer's stream begins once it is checked and logged."""

import json
import re
import time
from collections.abc import Iterator
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from habitd.daemon.agent.payloads import MOST_BYTES, json_of, parse
from habitd.daemon.models.base import StopReason
from habitd.daemon.outputs.tool_calls import as_openai
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.auth import Access, Caller, body_text
from habitd.daemon.server.http.chat import ChatIn, ChatResult, complete
from habitd.daemon.server.http.relay import MOST_RELAYED, Relay, prompt_of
from habitd.daemon.text import as_text, to_json
from habitd.store.errors import TooLarge

PATHS = ("/v1/chat/", "/v1/models")


def openai_routes(core: Core, access: Access) -> list[Route]:
    def described(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": 0, "owned_by": "habitd"}

    def relayed() -> list[str]:
        return [core.cascades.plain[0].spec.model] if core.cascades.plain else []

    async def models(request: Request) -> Response:
        (caller := access.caller(request)).needs("ask")
        names = dict.fromkeys([*core.agents, *relayed()])
        visible = [described(name) for name in names if caller.sees(name)]
        return JSONResponse({"object": "list", "data": visible})

    async def model(request: Request) -> Response:
        access.caller(request).needs("ask", name := request.path_params["agent"])
        return JSONResponse(described(name if name in relayed() else core.agents[name].name))

    async def completions(request: Request) -> Response:
        (caller := access.caller(request)).needs("ask")
        relays = core.cascades or core.cascades.plain
        text = await body_text(request, MOST_RELAYED if relays else MOST_BYTES)
        asked, key = json_of(text), request.headers.get("idempotency-key")
        relay, size = _relay_for(core, caller, asked), len(text.encode())
        done = await relay.answer(size, key) if relay else None
        if isinstance(done, Response):
            return done
        if size > MOST_BYTES:
            raise TooLarge(f"the payload is larger than the limit of {MOST_BYTES} bytes")
        chat = parse(ChatIn, asked)
        caller.needs("ask", chat.model)
        agent = relay.cascade.agent if relay and relay.cascade else core.agents[chat.model]
        done = done or await complete(core, agent, chat, key, may_teach="teach" in caller.rights)
        if done.outcome.stop not in (StopReason.DONE, StopReason.LENGTH):
            raise HTTPException(422, f"task {done.id} got no answer: {done.outcome.error}")
        body = _body(chat, done, as_json=agent.spec.output == "json")
        headers = {"x-habitd-route": str(done.marks["route"])}
        if not chat.stream:
            return JSONResponse(body, headers=headers)
        chunks = _chunks(body, with_usage=bool((chat.stream_options or {}).get("include_usage")))
        events = "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))
        return Response(events, headers=headers, media_type="text/event-stream")

    return [
        Route("/v1/models", models),
        Route("/v1/models/{agent:path}", model),
        Route("/v1/chat/completions", completions, methods=["POST"]),
    ]


def _relay_for(core: Core, caller: Caller, asked: Any) -> Relay | None:
    """A request that names upstream's model goes to the agent of its prompt, if there is one."""
    named = isinstance(asked, dict) and isinstance(asked.get("model"), str)
    if not (named and isinstance(asked.get("messages"), list)):
        return None
    caller.needs("ask", name := asked["model"])
    cascade, plain = core.cascades.get(name), core.cascades.plain
    theirs = plain and name == plain[0].spec.model and name not in core.agents
    if plain and theirs and not (cascade := core.cascades.for_prompt(prompt_of(asked))):
        return Relay(core, None, *plain, asked)
    if cascade and cascade.agent.spec.max_steps == 1:  # else its worker runs its own tools
        return Relay(core, cascade, cascade.model, cascade.ledger, asked)
    return None


def _body(chat: ChatIn, done: ChatResult, *, as_json: bool) -> dict[str, Any]:
    outcome, message = done.outcome, dict[str, Any](role="assistant", content=None)
    if not outcome.output:
        message["content"], reason = outcome.partial, "length"
    elif done.calls:
        message["tool_calls"] = [as_openai(*one) for one in done.calls_by_id.items()]
        reason = "tool_calls"
    else:
        message["content"] = (to_json if as_json and not done.round else as_text)(
            outcome.output.value
        )
        reason = "stop"
    if (text := message["content"]) and (kept := chat.before_stop(text)) != text:
        message["content"], reason = kept, "stop"
    read, written = outcome.usage.prompt_tokens, outcome.usage.output_tokens
    return {
        "id": done.id,
        "object": "chat.completion",
        "created": int(time.time()),
        "model": chat.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
        "habitd": {"confidence": outcome.confidence, **done.marks},
    }


def _chunks(body: dict[str, Any], *, with_usage: bool) -> Iterator[dict[str, Any]]:
    """Splits a completion into chunks. A tool call stays whole, as Home Assistant needs."""
    [choice] = body["choices"]
    message, head = choice["message"], {key: body[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    deltas: list[dict[str, Any]] = [{"role": "assistant"}]
    deltas += [{"content": ""}] * (message["content"] == "")  # or a client assembles null
    deltas += [{"content": word} for word in re.findall(r"\S+\s*|\s+", message["content"] or "")]
    calls = enumerate(message.get("tool_calls", ()))
    deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in calls]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    ending = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    yield head | {"choices": [ending], "habitd": body["habitd"]}
    if with_usage:
        yield head | {"choices": [], "usage": body["usage"]}
