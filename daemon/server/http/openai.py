"""OpenAI's routes. A local model's prose is streamed as it is written, and the rest once logged."""

import json
import re
import time
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from habitd.daemon.agent.payloads import MOST_BYTES, json_of, parse
from habitd.daemon.models.base import StopReason
from habitd.daemon.outputs.tool_calls import as_openai
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.auth import Access, Caller, body_text
from habitd.daemon.server.http.chat import ChatIn, ChatResult, as_allowed, complete
from habitd.daemon.server.http.progress import Progress
from habitd.daemon.server.http.relay import MOST_RELAYED, Relay, prompt_of
from habitd.daemon.text import as_text, to_json
from habitd.store.errors import HabitError, TooLarge

PATHS = ("/v1/chat/", "/v1/models")
ROUTE = "x-habitd-route"


def openai_routes(core: Core, access: Access) -> list[Route]:
    def described(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": 0, "owned_by": "habitd"}

    async def models(request: Request) -> Response:
        (caller := access.caller(request)).needs("ask")
        visible = [described(name) for name in model_names(core) if caller.sees(name)]
        return JSONResponse({"object": "list", "data": visible})

    async def model(request: Request) -> Response:
        access.caller(request).needs("ask", name := request.path_params["agent"])
        return JSONResponse(described(known_model(core, name)))

    async def completions(request: Request) -> Response:
        (caller := access.caller(request)).needs("ask")
        asked, size = await chat_body(core, request)
        return await reply(core, caller, asked, size, request.headers.get("idempotency-key"))

    return [
        Route("/v1/models", models),
        Route("/v1/models/{agent:path}", model),
        Route("/v1/chat/completions", completions, methods=["POST"]),
    ]


def model_names(core: Core) -> list[str]:
    """The agents, and upstream's model."""
    relayed = [core.cascades.plain[0].spec.model] if core.cascades.plain else []
    return [*dict.fromkeys([*core.agents, *relayed])]


def known_model(core: Core, name: str) -> str:
    """Raises NotFound for any other name."""
    return name if name in model_names(core) else core.agents[name].name


async def chat_body(core: Core, request: Request) -> tuple[Any, int]:
    """A chat request's JSON, and its size in bytes."""
    relays = core.cascades or core.cascades.plain
    text = await body_text(request, MOST_RELAYED if relays else MOST_BYTES)
    return json_of(text), len(text.encode())


async def reply(core: Core, caller: Caller, asked: Any, size: int, key: str | None) -> Response:
    """Answers a chat completion request, which came as `size` bytes with an idempotency `key`."""
    relay = _relay_for(core, caller, asked)
    done = await relay.answer(size, key) if relay else None
    if isinstance(done, Response):
        return done
    if size > MOST_BYTES:
        raise TooLarge(f"the payload is larger than the limit of {MOST_BYTES} bytes")
    chat = parse(ChatIn, asked)
    caller.needs("ask", chat.model)
    agent = relay.cascade.agent if relay and relay.cascade else core.agents[chat.model]
    answer = partial(complete, core, agent, chat, key, may_teach="teach" in caller.rights)
    as_json = agent.spec.output == "json"
    if not done and chat.stream and not core.config.remote:  # whose pieces hold its reasoning
        progress = Progress(lambda listener: answer(listener=listener))
        if await progress.began():
            return StreamingResponse(
                _events_as_written(chat, progress, as_json=as_json),
                headers={ROUTE: "full"},
                media_type="text/event-stream",
                background=BackgroundTask(progress.ended),
            )
        done = progress.result()
    body = _body(chat, done := done or await answer(), as_json=as_json)
    headers = {ROUTE: str(done.marks["route"])}
    if not chat.stream:
        return JSONResponse(body, headers=headers)
    head = _head(chat, done.id)
    events = [_delta(head, {"role": "assistant"}), *_last_events(chat, head, body)]
    return Response("".join(events), headers=headers, media_type="text/event-stream")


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
    if outcome.stop not in (StopReason.DONE, StopReason.LENGTH):
        raise HTTPException(422, f"task {done.id} got no answer: {outcome.error}")
    if not outcome.output:
        message["content"], reason = outcome.partial, "length"
    elif done.calls:
        calls = as_allowed(chat, done).calls_by_id
        message["tool_calls"] = [as_openai(*one) for one in calls.items()]
        reason = "tool_calls"
    else:
        message["content"] = (to_json if as_json and not done.round else as_text)(
            outcome.output.value
        )
        reason = "stop"
    if (text := message["content"]) and (kept := chat.before_stop(text)) != text:
        message["content"], reason = kept, "stop"
    read, written = outcome.usage.prompt_tokens, outcome.usage.output_tokens
    return _head(chat, done.id) | {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
        "habitd": {"confidence": outcome.confidence, **done.marks},
    }


async def _events_as_written(
    chat: ChatIn, progress: Progress, *, as_json: bool
) -> AsyncIterator[str]:
    """The last word comes once the answer is logged. A fault on the way ends it with an error."""
    head, sent = _head(chat, progress.id), ""
    yield _delta(head, {"role": "assistant"})
    async for text in progress.texts():
        if (safe := chat.before_any_stop(text)) != sent and safe.startswith(sent):
            yield _delta(head, {"content": safe.removeprefix(sent)})
            sent = safe
    try:
        body = _body(chat, progress.result(), as_json=as_json)
        if not (body["choices"][0]["message"]["content"] or "").startswith(sent):
            raise HabitError(f"the model was restarted, and task {progress.id} got another answer")
    except (HabitError, HTTPException) as error:
        message = error.detail if isinstance(error, HTTPException) else str(error)
        yield _event({"error": {"message": message, "type": "server_error"}})
    else:
        yield "".join(_last_events(chat, head, body, sent))


def _last_events(
    chat: ChatIn, head: dict[str, Any], body: dict[str, Any], sent: str = ""
) -> Iterator[str]:
    """A completion after the text that was `sent`. A call stays whole, as Home Assistant needs."""
    [choice] = body["choices"]
    message = choice["message"]
    if message["content"] == "":  # or a client assembles null
        yield _delta(head, {"content": ""})
    for word in re.findall(r"\S+\s*|\s+", (message["content"] or "").removeprefix(sent)):
        yield _delta(head, {"content": word})
    for index, call in enumerate(message.get("tool_calls", ())):
        yield _delta(head, {"tool_calls": [{"index": index, **call}]})
    ending = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    yield _event(head | {"choices": [ending], "habitd": body["habitd"]})
    if (chat.stream_options or {}).get("include_usage"):
        yield _event(head | {"choices": [], "usage": body["usage"]})
    yield "data: [DONE]\n\n"


def _head(chat: ChatIn, id: str) -> dict[str, Any]:
    now = int(time.time())
    return {"id": id, "object": "chat.completion.chunk", "created": now, "model": chat.model}


def _delta(head: dict[str, Any], delta: dict[str, Any]) -> str:
    return _event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"
