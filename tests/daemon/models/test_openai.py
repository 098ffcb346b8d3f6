"""Streamed replies, from a mock."""

import asyncio
import json
import math
import threading
import time
from contextlib import aclosing

import pytest

from habitd.daemon.config.network import Endpoint
from habitd.daemon.models.base import ChatReply, Delta, StopReason
from habitd.daemon.models.openai import OpenAIChat, TimedOut
from habitd.store.errors import HabitError, Unavailable
from tests.support.endpoint import event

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
