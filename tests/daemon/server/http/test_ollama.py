"""Through the official client, and in the shapes that Home Assistant and Open WebUI send."""

import json
from contextlib import asynccontextmanager

import ollama
import pytest

from habitd.daemon.server.http.ollama.requests import Chat
from tests.support.endpoint import event, saying

NAMED = {"type": "object", "properties": {"name": {"type": "string"}, "area": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": NAMED}} for n in ("on", "off")]
AGENT = {"max_prompt_tokens": 3000, "follow_ups": True, "write": False}


def user(text):
    return {"role": "user", "content": text}


def called(*names, **arguments):
    calls = [{"function": {"name": name, "arguments": arguments}} for name in names]
    return {"role": "assistant", "tool_calls": calls}


def result(text="ok", **more):
    return {"role": "tool", "content": text, **more}


@pytest.fixture
def serve(daemon):
    @asynccontextmanager
    async def serve(headers=None, **sections):
        async with (
            daemon(**{"agents": {"a": AGENT}} | sections) as (core, http),
            ollama.AsyncClient(str(http.base_url), headers=headers, trust_env=False) as client,
        ):
            yield core, http, client

    return serve


async def refusal(call):
    with pytest.raises(ollama.ResponseError) as raised:
        await call
    return raised.value.status_code, raised.value.error


async def test_agents_are_listed_shown_and_pulled_as_models(serve):
    agents = {"a": {"instructions": "zanzibar"}, "b": {"output": "label"}}
    async with serve(agents=agents) as (core, http, client):
        for listed in (await client.list(), await client.ps()):
            assert [one.model for one in listed.models] == ["a:latest", "b:latest"]
        assert (shown := await client.show("a")).capabilities == ["completion", "tools"]
        assert shown.modelinfo["habitd.context_length"] == 1280 and "zanzibar" not in str(shown)
        assert (await client.show("b:latest")).capabilities == ["completion"]
        assert (await client.pull("a:latest")).status == "success"
        assert [one.status async for one in await client.pull("a", stream=True)] == ["success"]
        assert (await http.post("/api/show", json={"name": "a"})).is_success
        assert [*map(int, (await http.get("/api/version")).json()["version"].split("."))] > [0, 5]

        assert (await client.chat("a")).done_reason == "load"
        assert (await client.generate("a", "", keep_alive=0)).done_reason == "unload"
        assert core.reader.counts("a").tasks == 0
        unknown = 404, 'unknown agent "llama3": the agents are a, b'
        for call in (client.pull, client.show, client.chat):
            assert await refusal(call("llama3:latest")) == unknown
        assert (await refusal(client.embed("a", "text")))[0] == 501
        assert (await refusal(client.delete("a")))[0] == 501


async def test_a_chat_streams_by_default_and_its_id_takes_feedback(serve, models):
    async with serve() as (_, http, client):
        reply = await http.post("/api/chat", json={"model": "a:latest", "messages": [user("who?")]})
        *pieces, last = map(json.loads, reply.text.splitlines())
        assert reply.headers["content-type"] == "application/x-ndjson"
        assert "".join(one["message"]["content"] for one in pieces) == "no idea"
        assert {one["done"] for one in pieces} == {False} and last["model"] == "a:latest"
        assert (last["done"], last["done_reason"], last["eval_count"]) == (True, "stop", 8)
        assert last["prompt_eval_count"] == len(models.policy.requests[-1].prompt)

        await http.post("/v1/agents/a/feedback", json={"id": last["id"], "expected": "it is me"})
        said = await client.chat("a", [user("who?")], think=True, keep_alive=-1)
        assert (said.message.content, said.message.thinking, said.done) == ("it is me", None, True)
        stream = await client.generate("a", "who?", stream=True)
        assert "".join([one.response async for one in stream]) == "it is me"


async def test_options_a_format_and_a_system_prompt_take_effect(serve, models):
    async with serve() as (_, _, client):
        said = await client.generate("a", "hi", system="Be terse.", options={"num_predict": 4})
        assert (said.response, said.done_reason) == ("no i", "length")
        assert "Be terse.</s><s>user:hi</s>" in models.policy.last_prompt
        options = {"stop": [" id"], "num_predict": -1, "num_ctx": 8192.0, "temperature": 1}
        assert (await client.generate("a", "hi", options=options)).response == "no"

        models.policy.says = ['{"name": "x"}']
        for format in ("json", NAMED):
            said = await client.chat("a", [user("hi")], format=format)
            assert json.loads(said.message.content) == {"name": "x"}
            assert ("area" in models.policy.requests[-1].grammar) == (format is NAMED)


async def test_rounds_and_a_correction_find_their_task_without_ids(serve, models):
    replies = ['CALL on {"name": "lamp", "area": ""}', 'CALL on {"name": "fan"}']
    replies += ['CALL off {"name": "tv"}', "Done.", 'CALL on {"name": "reading lamp"}']
    models.policy.script = lambda _: [replies.pop(0)]
    async with serve() as (core, _, client):

        async def say(*messages):
            stream = await client.chat("a", messages, tools=TOOLS, stream=True)
            return [one.message async for one in stream]

        first, _ = await say(user("the lamp"))
        assert first.tool_calls[0].function.arguments == {"name": "lamp", "area": ""}
        [task] = core.reader.answered("a", 9)
        await say(user("the lamp"))  # in another room, with another answer

        history = [user("the lamp"), called("on", name="lamp"), result("lit")]
        second, _ = await say(*history)
        history += [second, result("dark", tool_name="off")]
        assert "".join(one.content for one in await say(*history)) == "Done."
        rounds = core.reader.continuations("a", task.id)
        assert [(one.step.call.tool, one.step.result) for one in rounds] == [
            ("on", "lit"),
            ("off", "dark"),
        ]
        assert core.reader.counts("a").tasks == 2

        await say(*history, {"role": "assistant", "content": "Done."}, user("no, the reading lamp"))
        taught = core.reader.task("a", task.id).expected
        assert taught.value == {"name": "on", "arguments": {"name": "reading lamp"}}


async def test_a_client_that_makes_up_ids_still_finds_its_task(serve, models):
    replies = ['CALL on {"name": "lamp"}', "Done.", 'CALL on {"name": "reading lamp"}']
    models.policy.script = lambda _: [replies.pop(0)]
    async with serve() as (core, http, _):

        async def say(*messages):
            body = {"model": "a", "tools": TOOLS, "stream": False, "messages": messages}
            return (await http.post("/api/chat", json=body)).json()

        first = await say(user("the lamp"))
        first["message"]["tool_calls"][0]["id"] = theirs = "call_0b5c-42"  # as Open WebUI does
        history = user("the lamp"), first["message"], result(tool_call_id=theirs)
        second = await say(*history)
        assert second["id"] == first["id"]
        await say(*history, second["message"], user("no, the reading lamp"))
        taught = core.reader.task("a", first["id"]).expected
        assert taught.value == {"name": "on", "arguments": {"name": "reading lamp"}}


async def test_a_result_never_joins_the_task_of_another_subject(serve, models):
    models.policy.script = lambda prompt: ["Done." if "Result" in prompt else "CALL on {}"]
    async with serve() as (core, http, _):
        body = {"model": "a", "tools": TOOLS, "stream": False, "messages": [user("on")]}
        first = (await http.post("/api/chat", json=body | {"metadata": {"subject": "ann"}})).json()
        body["messages"] += [first["message"], result()]
        for subject in ("bob", None, "ann"):
            reply = await http.post("/api/chat", json=body | {"metadata": {"subject": subject}})
            assert (reply.json()["id"] == first["id"]) == (subject == "ann")
        assert len(core.reader.continuations("a", first["id"])) == 1


def test_results_are_matched_by_id_then_by_name_then_in_order():
    calls = called("on", "off", "on", "on")
    calls["tool_calls"][3]["id"] = "theirs"
    results = [result("3", tool_call_id="theirs"), result("1", tool_name="off"), result("0")]
    trimmed = [{"role": "system", "content": "s"}, result("of a call that is gone")]
    chat = Chat.model_validate({"messages": [*trimmed, user("go"), calls, *results, result("2")]})
    _, _, asked, *answers = chat.as_openai("a")["messages"]
    ids = [one["id"] for one in asked["tool_calls"]]
    assert [str(ids.index(one["tool_call_id"])) for one in answers] == [*"3102"]
    assert [one["content"] for one in answers] == [*"3102"]


async def test_bad_requests_get_an_error_in_ollamas_shape(serve):
    chat, image = {"model": "a", "messages": [user("hi")]}, user("hi") | {"images": ["AAAA"]}
    unasked = [user("hi"), called("on"), result(tool_name="off")]
    async with serve() as (core, http, _):
        for path, body, status, cause in (
            ("chat", [], 400, "expected a JSON object"),
            ("chat", {"messages": []}, 400, "`model` is missing"),
            ("chat", chat | {"format": "xml"}, 400, "`format`"),
            ("chat", chat | {"options": {"num_predict": "many"}}, 400, "`options`"),
            ("chat", chat | {"messages": [{"role": "bot"}]}, 400, "`messages.0.role`"),
            ("chat", chat | {"messages": unasked}, 400, '`messages.2` is a result of "off"'),
            ("chat", chat | {"messages": [user("hi"), called(*["on"] * 257)]}, 400, "tool_calls"),
            ("chat", chat | {"messages": [image]}, 400, "only text"),
            ("chat", chat | {"messages": [user("\ud800")]}, 400, "not valid Unicode"),
            ("chat", chat | {"messages": [user("x" * 300_000)]}, 413, "larger than the limit"),
            ("generate", {"model": "a", "prompt": "hi", "raw": True}, 400, "`raw`"),
        ):
            reply = await http.post(f"/api/{path}", content=json.dumps(body))
            assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text
        assert core.reader.counts("a").tasks == 0


async def test_it_has_the_same_guards_and_limits(serve, tmp_path):
    chat = {"model": "a", "messages": [user("hi")]}
    routes = [("GET", name) for name in ("tags", "ps", "version")]
    routes += [("POST", name) for name in ("chat", "generate", "show", "pull")]

    async def statuses(http, **headers):
        asked = (http.request(m, f"/api/{name}", json=chat, headers=headers) for m, name in routes)
        return {(await one).status_code for one in asked}

    async with serve(limits={"rate": 1}) as (_, http, client):
        assert await statuses(http, origin="http://other.example") == {403}
        assert await statuses(http, host="other.example") == {403}
        await client.chat(**chat)
        assert (await refusal(client.chat(**chat)))[0] == 429

    (token := tmp_path / "token").write_text("t" * 16)
    tokens = {"t": {"file": token, "scopes": ["ask"], "agents": ["a"]}}
    bearer, agents = {"Authorization": f"Bearer {'t' * 16}"}, {"a": {}, "b": {}}
    async with serve(bearer, tokens=tokens, agents=agents) as (_, http, client):
        assert await statuses(http) == {401}
        assert await statuses(http, **bearer) == {200}
        assert [one.model for one in (await client.list()).models] == ["a:latest"]
        for call in (client.chat, client.show, client.pull):
            assert {(await refusal(call(name)))[0] for name in ("b:latest", "c")} == {403}


async def test_upstream_gets_openais_request_and_its_reply_comes_back(serve, endpoint):
    def delta(finish=None, **delta):
        choice = {"delta": delta, "finish_reason": finish}
        return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()

    def call(**function):
        return delta(tool_calls=[{"index": 0, "function": function}])

    async with serve(upstream=endpoint.table | {"model": "big:7b"}) as (core, _, client):

        async def streamed(*chunks, **options):
            endpoint.reply = lambda _: (200, {}, chunks)
            stream = await client.chat("a", [user("lamp")], tools=TOOLS, stream=True, **options)
            return [one.message async for one in stream]

        assert [one.model for one in (await client.list()).models] == ["a:latest", "big:7b"]
        endpoint.reply = lambda _: saying("a cat")
        photo = user("what?") | {"images": [b"\xff\xd8\xff" * 100_000]}
        options = {"temperature": 0.5, "num_predict": 9, "num_ctx": 4096}
        said = await client.chat("big:7b", [photo], options=options, think="low", format="json")
        sent = endpoint.heard[-1][2]
        [_, image] = sent.pop("messages")[0]["content"]
        assert image["image_url"]["url"].startswith("data:image/jpeg;base64,/9j/")
        assert said.message.content == "a cat" and sent == {
            "model": "big:7b",
            "stream": False,
            "max_tokens": 9,
            "temperature": 0.5,
            "reasoning_effort": "low",
            "response_format": {"type": "json_object"},
        }

        pieces = call(name="on", arguments='{"name"'), call(arguments=': "lamp"}')
        thought, calls, _ = await streamed(delta(reasoning="Hm."), *pieces, delta("tool_calls"))
        assert thought.thinking == "Hm."
        assert calls.tool_calls[0].function.arguments == {"name": "lamp"}
        [learnt] = core.reader.answered("a", 9)
        assert learnt.episode.output.value == {"name": "on", "arguments": {"name": "lamp"}}
        said = await streamed(delta(reasoning="Hm."), event("Hi", "stop"), think=False)
        assert [(one.content, one.thinking) for one in said] == [("Hi", None), ("", None)]

        assert (await refusal(streamed(event("Hi"))))[1] == "upstream's stream broke off"
        broken = streamed(call(name="on", arguments="[1"), delta("tool_calls"))
        assert "no JSON object" in (await refusal(broken))[1]
        endpoint.reply = lambda _: (400, {}, json.dumps({"error": {"message": "too long"}}))
        assert await refusal(client.chat("a", [user("hi")])) == (400, "too long")
