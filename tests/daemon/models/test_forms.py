"""Tools and schemas in the server's own fields, against a mock."""

import json
from dataclasses import replace

import pytest

from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import Bias, Prompt, Shape, final
from habitd.daemon.models.remote import TokenEstimator
from habitd.store.records import Call, Step, ToolSpec
from tests.daemon.models.test_remote import open_policy, request
from tests.support.endpoint import calling, saying

LAMP = ToolSpec(name="lamp", parameters={"properties": {"room": {"type": "string"}}})
MAY = Shape(tools=[LAMP, ToolSpec(name="sing")], call_prefix="CALL ")
MUST = replace(MAY, must_call=True, call_prefix="")
AS_JSON = saying('{"name": "lamp", "arguments": {"room": "hall"}}')


async def answer(endpoint, asked, **keys):
    async with open_policy(endpoint, **keys) as policy:
        return (await final(policy.generate(asked))).text


def bodies(endpoint):
    return [body for *_, body in endpoint.heard if body]


@pytest.mark.parametrize(
    ("shape", "choice", "prefix"), [(MAY, "auto", "CALL "), (MUST, "required", "")]
)
@pytest.mark.parametrize(
    ("arguments", "written"),
    [('{"room":"K\\u00fcche"}', '{"room": "Küche"}'), ({"room": "a"}, '{"room": "a"}'), ("", "{}")],
)
async def test_a_call_is_asked_for_and_read(endpoint, shape, choice, prefix, arguments, written):
    endpoint.reply = lambda _: calling("lamp", arguments)
    assert await answer(endpoint, request(shape=shape)) == f"{prefix}lamp {written}"
    [body] = bodies(endpoint)
    assert body["tool_choice"] == choice
    assert body["tools"][0]["function"]["parameters"] == {"type": "object", **LAMP.parameters}


async def test_a_name_that_the_api_forbids_goes_there_and_back(endpoint):
    names = ["home.lamp", "home/lamp", "灯" * 70]
    shape = Shape(tools=[ToolSpec(name=name) for name in names], must_call=True)
    for n, name in enumerate(names):
        endpoint.reply = lambda asked, n=n: calling(asked["tools"][n]["function"]["name"], "{}")
        assert await answer(endpoint, request(shape=shape)) == f"{name} {{}}"
        sent = bodies(endpoint)[-1]["tools"][n]["function"]["name"]
        assert sent.isascii() and sent.isidentifier() and len(sent) <= 64


async def test_examples_and_steps_become_tool_messages(endpoint):
    turns = (("sing!", "CALL sing {}"), ("hall on", 'CALL lamp {"room": "<|hall"}'))
    prompt = Prompt("Be brief.", turns, "Result of lamp: on")
    endpoint.reply = lambda _: saying("It is on.")
    assert await answer(endpoint, replace(request(shape=MAY), prompt=prompt)) == "It is on."
    messages = bodies(endpoint)[0]["messages"]
    assert [one["role"] for one in messages] == ["system", *["user", "assistant", "tool"] * 2]
    [call] = messages[-2]["tool_calls"]
    assert call["function"] == {"name": "lamp", "arguments": '{"room": "<\u200b|hall"}'}
    assert messages[-1] == {"role": "tool", "content": prompt.question, "tool_call_id": call["id"]}


async def test_the_vote_narrows_the_tools(endpoint):
    endpoint.reply = lambda _: calling("sing", "{}")
    await answer(endpoint, request(shape=MUST, biases=(Bias("sing {}", 20), Bias('lamp {"', 1))))
    assert [tool["function"]["name"] for tool in bodies(endpoint)[0]["tools"]] == ["sing"]


@pytest.mark.parametrize(
    ("shape", "first"),
    [
        (MUST, (400, {}, "this model does not support tools")),
        (MUST, saying("Sure, the lamp is on.")),
        (MAY, saying("CALL lamp(room=hall)")),
        (MAY, calling("lamp", '{"room": ')),
    ],
)
async def test_a_call_that_is_due_is_forced_by_a_schema(endpoint, shape, first):
    endpoint.reply = lambda asked: AS_JSON if "response_format" in asked else first
    text = await answer(endpoint, request(shape=shape))
    assert text == f'{shape.call_prefix}lamp {{"room": "hall"}}'


async def test_a_server_without_tools_is_told_the_syntax(endpoint):
    endpoint.reply = lambda asked: (400, {}, "no") if "tools" in asked else saying("CALL sing {}")
    assert await answer(endpoint, request(shape=MAY)) == "CALL sing {}"
    assert 'CALL NAME {"argument": "value"}' in bodies(endpoint)[1]["messages"][0]["content"]


async def test_a_schema_is_sent_and_left_out_if_it_is_refused(endpoint):
    endpoint.reply = lambda asked: (400, {}, "no") if "response_format" in asked else saying("[]")
    assert await answer(endpoint, request(shape=Shape(json_schema={"type": "array"}))) == "[]"
    assert bodies(endpoint)[0]["response_format"]["json_schema"]["schema"] == {"type": "array"}


async def test_an_adapter_gets_the_prompt_that_it_was_trained_on(endpoint):
    loaded = json.dumps([{"id": 0, "path": "/a/v1/adapter.gguf"}])
    endpoint.reply = lambda asked: saying("sing {}") if asked else (200, {}, loaded)
    prompt = Prompt("Be brief.", (("sing!", "sing {}"),), "again")
    asked = replace(request(shape=MUST, adapter="/a/v1/adapter.gguf"), prompt=prompt)
    assert await answer(endpoint, asked, server="llama-server", adapters=True) == "sing {}"
    [body] = bodies(endpoint)
    assert [one["content"] for one in body["messages"]] == [
        "Be brief.",
        "sing!",
        "sing {}",
        "again",
    ]
    assert "tools" not in body
    assert body["grammar"] == 'root ::= "lamp {" .* | "sing {" .*'


async def test_an_agents_prompt_loses_its_own_list_of_tools(endpoint, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "sing"}]))
    spec = AgentSpec(instructions="Help.", output="tool_call", tools=tmp_path / "tools.json")
    prompter = Prompter("a", spec, TokenEstimator(long_menus=True), [LAMP])
    steps = [Step(call=Call(tool="lamp", arguments={}), result="on")]
    asked = prompter.request(PromptContext(Recall.of_nothing("hi")), steps=steps, may_call=True)
    for name, written in [("sing", "sing {}"), ("lamp", "CALL lamp {}")]:
        endpoint.reply = lambda _, name=name: calling(name, "{}")
        assert await answer(endpoint, asked) == written
    messages = bodies(endpoint)[0]["messages"]
    assert (messages[0]["content"], messages[-1]["role"]) == ("Help.", "tool")


@pytest.mark.parametrize("form", ["native", "json", "text"])
async def test_several_calls_go_there_and_back_where_the_shape_takes_them(endpoint, form):
    lines = 'CALL sing {}\nCALL lamp {"room": "hall"}'
    listed = [{"name": "sing", "arguments": {}}, {"name": "lamp", "arguments": {"room": "hall"}}]
    native = {"message": {"tool_calls": [{"function": one} for one in listed]}}
    endpoint.reply = lambda _: {
        "native": (200, {}, json.dumps({"choices": [native | {"finish_reason": "tool_calls"}]})),
        "json": saying(json.dumps(listed)),
        "text": saying(lines),
    }[form]
    asked = request(shape=replace(MAY, several=True), biases=(Bias("CALL sing {}", 20),))
    asked = replace(asked, prompt=Prompt("Be brief.", (("both!", lines),), "both again"))
    assert await answer(endpoint, asked) == lines
    [body] = bodies(endpoint)
    made, *results = body["messages"][2:5]
    assert [one["id"] for one in made["tool_calls"]] == [one["tool_call_id"] for one in results]
    assert (len(body["tools"]), "parallel_tool_calls" in body) == (2, False)
    assert await answer(endpoint, request(shape=MAY)) == "CALL sing {}"
