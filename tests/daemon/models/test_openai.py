"""The client, against a mock: streams, refused keys and pauses."""

import asyncio
import json
import math
import threading
import time
from contextlib import aclosing
from email.utils import formatdate

import pytest

from habitd.daemon.config.endpoint import Endpoint
from habitd.daemon.models.base import ChatReply, Delta, StopReason, final
from habitd.daemon.models.openai import OpenAIChat, TimedOut
from habitd.store.errors import HabitError, Unavailable
from tests.support.endpoint import event, saying

HELLO = [{"role": "user", "content": "Hello"}]


def open_chat(endpoint, timeout=30):
    return aclosing(OpenAIChat(Endpoint(**endpoint.table), "remote", timeout, "model.timeout"))


async def stream_into(pieces, endpoint, timeout=30):
    async with open_chat(endpoint, timeout) as chat:
        async for piece in chat.stream(HELLO, {"stream": True}):
            pieces.append(piece)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("size", [1, 7, 10_000])
async def test_events_are_read_however_they_are_split(endpoint, newline, size):
    scored = {"delta": {"content": "!"}, "logprobs": {"content": [{"logprob": math.log(0.25)}]}}
    events = [b": keep-alive\n\n", event(), event("Zoë "), event("🙂\u2028")]
    events += [f"data:{json.dumps({'choices': [scored]})}\n\n".encode(), event(finish="stop")]
    events += [b'data: {"choices": [], "usage": {}}\n\n', b"data: [DONE]\n\n"]
    body = b"".join(events).replace(b"\n", newline)

    def chunks():
        for start in range(0, len(body), size):
            yield body[start : start + size]
            time.sleep(0.001)

    endpoint.reply = lambda _: (200, {}, chunks())
    await stream_into(pieces := [], endpoint)
    whole = ChatReply("Zoë 🙂\u2028!", StopReason.DONE, pytest.approx(0.25))
    assert pieces == [Delta("Zoë "), Delta("🙂\u2028"), Delta("!"), whole]


@pytest.mark.parametrize(
    ("headers", "rest", "error"),
    [
        ({}, b"", "broke off"),
        ({}, event("b", "stop")[:20], "broke off"),
        ({}, b'data: {"error": {"message": "out of memory"}}\n\n', "no chat completion"),
        ({"content-length": "9999"}, b"", "cannot be reached"),
    ],
)
async def test_a_stream_that_breaks_off_gives_no_reply(endpoint, headers, rest, error):
    endpoint.reply = lambda _: (200, headers, [event("a"), rest])
    with pytest.raises(HabitError, match=error):
        await stream_into(pieces := [], endpoint)
    assert pieces == [Delta("a")]


async def test_a_refusal_is_not_read_as_a_stream(endpoint):
    endpoint.reply = lambda _: (503, {}, [event("a", "stop")])
    with pytest.raises(Unavailable, match="HTTP 503"):
        await stream_into(pieces := [], endpoint)
    assert not pieces


@pytest.mark.parametrize("pause", [0.1, 5])
async def test_the_timeout_is_for_the_whole_stream(endpoint, pause):
    def chunks():
        for _ in range(100):
            yield event("a")
            time.sleep(pause)

    endpoint.reply = lambda _: (200, {}, chunks())
    with pytest.raises(TimedOut, match=r"model\.timeout \(1 s\)"):
        await stream_into(pieces := [], endpoint, timeout=1)
    assert set(pieces) == {Delta("a")}


async def test_the_timeout_does_not_cancel_a_slow_reader_and_closing_hangs_up(endpoint):
    hung_up = threading.Event()

    def chunks():
        try:
            while True:
                yield event("a")
                time.sleep(0.02)
        finally:
            hung_up.set()

    endpoint.reply = lambda _: (200, {}, chunks())
    async with open_chat(endpoint, timeout=1) as chat:
        async with aclosing(chat.stream(HELLO, {"stream": True})) as pieces:
            assert await anext(pieces) == Delta("a")
            await asyncio.sleep(1.2)
        assert await asyncio.to_thread(hung_up.wait, 10)


USUAL = {"max_tokens": 99, "temperature": 0, "logprobs": True, "top_logprobs": 1}


def refusing(keys, wording, status=400):
    def reply(asked):
        found = [key for key in keys if key in asked]
        return (status, {}, wording.format(found[0])) if found else saying("hi")

    return reply


def last_options(endpoint):
    return {k: v for k, v in endpoint.heard[-1][2].items() if k not in ("model", "messages")}


@pytest.mark.parametrize(
    ("status", "wording"),
    [(400, "Unsupported parameter: '{}'"), (422, '["body", "{}"]'), (403, "{} 不支持")],
)
async def test_a_refused_key_is_left_out_from_then_on(endpoint, status, wording):
    endpoint.reply = refusing(["max_tokens", "temperature", "logprobs"], wording, status)
    async with open_chat(endpoint) as chat:
        for _ in range(2):
            assert (await final(chat.stream(HELLO, USUAL))).text == "hi"
    assert last_options(endpoint) == {"max_completion_tokens": 99}
    assert len(endpoint.heard) == 3 + 2


async def test_a_probe_finds_a_key_that_the_refusal_does_not_name(endpoint):
    endpoint.reply = refusing(["logprobs"], "Bad request")
    async with open_chat(endpoint) as chat:
        await chat.probe(USUAL)
        await final(chat.stream(HELLO, USUAL))
    assert last_options(endpoint) == {"max_tokens": 99, "temperature": 0}


@pytest.mark.parametrize(
    ("said", "refusal"),
    [("Hello", "max_tokens is too large"), ("The temperature?", "flagged: The temperature?")],
)
async def test_a_key_that_is_only_mentioned_is_kept(endpoint, said, refusal):
    endpoint.reply = lambda _: (400, {}, refusal)
    async with open_chat(endpoint) as chat:
        with pytest.raises(HabitError, match="HTTP 400"):
            await final(chat.stream([{"role": "user", "content": said}], USUAL))
    assert len(endpoint.heard) == 1


async def test_extra_removes_keys_and_those_that_it_sets_are_never_dropped(endpoint):
    endpoint.table["extra"] = {"logprobs": {}, "max_tokens": {}, "temperature": 0.5}
    endpoint.reply = refusing(["temperature"], "no {}")
    async with open_chat(endpoint) as chat:
        with pytest.raises(HabitError, match="no temperature"):
            await chat.probe(USUAL)
    assert last_options(endpoint) == {"temperature": 0.5}


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("pause", ["1", "date"])
async def test_retry_after_is_waited_out(endpoint, status, pause):
    times = []

    def reply(_):
        times.append(time.monotonic())
        asked = formatdate(time.time() + 2, usegmt=True) if pause == "date" else pause
        return saying("hi") if times[1:] else (status, {"retry-after": asked}, "")

    endpoint.reply = reply
    async with open_chat(endpoint) as chat:
        assert (await final(chat.stream(HELLO, {}))).text == "hi"
    assert times[1] - times[0] >= 0.99


async def test_a_pause_that_leaves_no_time_to_answer_is_an_outage_with_no_request(endpoint):
    endpoint.reply = lambda _: (429, {"retry-after": "30"}, "")
    async with open_chat(endpoint) as chat:
        for cause in ("HTTP 429", "asks for a pause"):
            with pytest.raises(Unavailable, match=cause):
                await final(chat.stream(HELLO, {}))
    assert len(endpoint.heard) == 1
