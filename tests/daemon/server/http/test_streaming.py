"""Text reaches the client while the model writes, unless something may still change it."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from habitd.daemon.models.base import Generation
from habitd.daemon.server.http.chat import ChatIn
from habitd.store.errors import Unavailable
from tests.support import chat_tools
from tests.support.driving import add, ask, eventually, grade, teach

TOOLS = [{"type": "function", "function": {"name": "on", "parameters": {"type": "object"}}}]
PATHS = OPENAI, OLLAMA = "/v1/chat/completions", "/api/chat"
CALLED = {"role": "assistant", "tool_calls": [{"function": {"name": "on", "arguments": {}}}]}


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def writer(models):
    """The model takes a step for each token, and ends only once `may_end` is set."""
    model, generate = models.policy, models.policy.generate
    model.may_end, model.ending = asyncio.Event(), lambda generation: generation

    async def slowly(request):
        async for piece in generate(request):
            if isinstance(piece, Generation):
                await model.may_end.wait()
                piece = model.ending(piece)
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            yield piece

    model.generate = slowly
    return model


@pytest.fixture
def serve(daemon):
    return lambda **agent: daemon(agents={"a": {"max_prompt_tokens": 3000, "write": False} | agent})


@asynccontextmanager
async def stream(http, path, *messages, **more):
    """Yields the pieces of text, and an error as a dict."""

    async def pieces(reply):
        async for line in reply.aiter_lines():
            if line and line != "data: [DONE]":
                data = json.loads(line.removeprefix("data: "))
                said = data["choices"][0]["delta"] if "choices" in data else data.get("message")
                if piece := data if said is None else said.get("content"):
                    yield piece

    body = {"model": "a", "messages": messages, "stream": True, **more}
    async with asyncio.timeout(30), http.stream("POST", path, json=body) as reply:
        yield pieces(reply)


async def until(pieces, wanted):
    text = ""
    while len(text) < len(wanted):
        text += await anext(pieces)
    assert text == wanted


@pytest.mark.parametrize("path", PATHS)
async def test_text_comes_before_the_model_ends_and_is_stored_once(serve, writer, path):
    writer.says = ["Grüße aus\nKöln "]
    async with serve() as (core, http):
        await teach(core, {"greet them": "Hello there"})
        async with stream(http, path, user("greet"), tools=TOOLS) as pieces:
            await until(pieces, "Grüße aus\nKöln")
            assert core.reader.counts("a").waiting == 1
            writer.may_end.set()
            assert [one async for one in pieces] == []
        [task] = core.reader.answered("a", 9)
        assert (task.episode.output.value, len(writer.requests)) == ("Grüße aus\nKöln", 1)


async def test_the_round_after_a_call_streams_and_holds_what_may_be_a_stop(serve, writer):
    writer.may_end.set()
    writer.says = ["CALL on {}"]
    async with serve() as (core, http):
        async with stream(http, OLLAMA, user("lamp"), tools=TOOLS) as pieces:
            assert [one async for one in pieces] == []
        writer.may_end.clear()
        history = user("lamp"), CALLED, {"role": "tool", "content": "ok"}
        for said, rest in (("It is on. EN", "EN"), ("It is on. END of it", "")):
            writer.says = [said]
            async with stream(http, OLLAMA, *history, options={"stop": ["END"]}) as pieces:
                await until(pieces, "It is on. ")
                writer.may_end.set()
                assert "".join([one async for one in pieces]) == rest
            writer.may_end.clear()
        assert core.reader.counts("a").tasks == 1


async def rule(core, model):
    await add(core, 'Never say "sorry"')
    return {}


async def rejection(core, model):
    await grade(core, (await ask(core, "where is it?"))["id"], reward=0)
    return {}


async def personal_example(core, model):
    await teach(core, {"where is it? I am Ann Lee, order 48213": "Hi Ann Lee, 48213 has left."})
    model.script = lambda prompt: None if "48213" in prompt else ["It has left."]
    return {}


async def many_tools(core, model):
    return {"tools": chat_tools.TOOLS}


async def schema(core, model):
    return {"response_format": {"type": "json_object"}}


async def nothing(core, model):
    return {}


@pytest.mark.parametrize(
    ("prepare", "agent", "says", "final"),
    [
        (rule, {}, ["It has left, sorry."], "It has left."),
        (rejection, {}, ["Lost for good", "It has left."], "It has left."),
        (personal_example, {}, ["Hi Ann Lee, 48213 has left."], "It has left."),
        (nothing, {"redact": True}, ["password: hunter22"], "password: [redacted password]"),
        (many_tools, {}, ['search_web {"query": "it"}'], ""),
        (many_tools, {}, ['{"name": "search_web", "arguments": {"query": "it"}}'], ""),
        (schema, {}, ['{"a":1}'], '{"a": 1}'),
    ],
)
async def test_no_text_is_streamed_that_is_then_changed(serve, writer, prepare, agent, says, final):
    writer.may_end.set()
    writer.says = says
    async with serve(**agent) as (core, http):
        more = await prepare(core, writer)
        async with stream(http, OPENAI, user("where is it?"), **more) as pieces:
            assert "".join([one async for one in pieces]) == final


@given(st.text("ab", max_size=8), st.lists(st.text("ab", max_size=4), max_size=3))
def test_no_start_of_a_text_gives_away_what_a_stop_cuts(text, stops):
    chat = ChatIn.model_validate({"model": "a", "messages": [user("hi")], "stop": stops})
    for end in range(len(text) + 1):
        assert chat.before_stop(text).startswith(chat.before_any_stop(text[:end]))
    assert chat.before_any_stop(f"{text}c") == chat.before_stop(f"{text}c")


@pytest.mark.parametrize("path", PATHS)
async def test_a_client_that_leaves_loses_neither_answer_nor_correction(serve, writer, path):
    writer.may_end.set()
    async with serve(follow_ups=True) as (core, http):
        first = await ask(core, "the capital?")
        writer.may_end.clear()
        writer.says = ["It is Bern"]
        history = user("the capital?"), {"role": "assistant", "content": "no idea"}
        async with stream(http, path, *history, user("that's wrong")) as pieces:
            await anext(pieces)
        await http.get("/health")  # by now the server has seen it leave
        writer.may_end.set()
        await eventually(lambda: core.reader.task("a", first["id"]).feedback)
        assert core.reader.answered("a", 1)[0].episode.output.value == "It is Bern"


def outage(generation):
    raise Unavailable("the model is gone")


def restarted(generation):
    return generation.model_copy(update={"tokens": generation.tokens[3:]})


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("ending", "cause"), [(outage, "is stored"), (restarted, "another answer")]
)
async def test_a_fault_after_the_first_text_ends_in_an_error(serve, writer, path, ending, cause):
    writer.ending = ending
    async with serve() as (_, http), stream(http, path, user("hi")) as pieces:
        await until(pieces, "no idea")
        writer.may_end.set()
        [last] = [one async for one in pieces]
        assert cause in (last["error"] if path == OLLAMA else last["error"]["message"])
