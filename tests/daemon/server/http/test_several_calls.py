"""Answers of several calls, and lessons under another prefix, through the chat API."""

import json
from contextlib import asynccontextmanager

import pytest
import structlog

from habitd.daemon.tasks.explain import MemoryInspector
from habitd.store.history import History
from tests.support.driving import ask, grade, memories, teach

NAMED = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
SAID = "fan off and hall light on"


def tools(*names):
    return [{"type": "function", "function": {"name": n, "parameters": NAMED}} for n in names]


def call(tool, name):
    return {"name": tool, "arguments": {"name": name}}


BOTH = [call("off", "fan"), call("on", "hall light")]
LINES = 'off {"name": "fan"}\non {"name": "hall light"}'
CALLED = 'CALL off {"name": "fan"}\nCALL on {"name": "hall light"}'


class Chat:
    def __init__(self, core, http):
        self.core, self.http = core, http

    async def send(self, messages, offered=("on", "off"), **more):
        body = {"model": "a", "messages": messages, "tools": tools(*offered), **more}
        reply = await self.http.post("/v1/chat/completions", json=body)
        assert reply.status_code == 200, reply.text
        self.id, self.message = reply.json()["id"], reply.json()["choices"][0]["message"]
        self.route = reply.json()["habitd"]["route"]
        made = (one["function"] for one in self.message.get("tool_calls", ()))
        return [{"name": one["name"], "arguments": json.loads(one["arguments"])} for one in made]

    async def say(self, text, *offered, **more):
        self.messages = [{"role": "user", "content": text}]
        return await self.send(self.messages, offered or ("on", "off"), **more)

    async def report(self, **more):
        ids = (one["id"] for one in self.message["tool_calls"])
        results = [{"role": "tool", "tool_call_id": id, "content": "ok"} for id in ids]
        self.messages += [self.message, *results]
        return await self.send(self.messages, **more)

    async def why(self):
        inspector = MemoryInspector(self.core.agents["a"], self.core.reader)
        return await inspector.why(self.id, History(self.core.folder.log))


@pytest.fixture
def chatting(daemon, tmp_path, models):
    @asynccontextmanager
    async def chatting(output, *own):
        (tmp_path / "tools.json").write_text(json.dumps(tools(*own or ("on", "off"))))
        agent = {"output": output, "max_prompt_tokens": 3000, "check_scope": False}
        agent |= {"tools": tmp_path / "tools.json"} if output == "tool_call" else {}
        async with daemon(agents={"a": agent}) as (core, http):
            yield Chat(core, http)

    return chatting


def says(models, output, lines):
    prefix = "CALL " if output == "text" else ""
    models.policy.says = ["\n".join(prefix + line for line in lines.split("\n"))]


both_kinds = pytest.mark.parametrize("output", ["text", "tool_call"])


@both_kinds
async def test_several_calls_are_taught_in_any_spelling_and_replayed(chatting, models, output):
    says(models, output, 'off {"name": "fan"}')
    async with chatting(output) as chat:
        for number, expected in enumerate([BOTH, json.dumps(BOTH), CALLED]):
            await chat.say(said := f"{SAID} {number}")
            await grade(chat.core, chat.id, expected=expected)
            assert (await chat.say(said), chat.route) == (BOTH, "remembered")
        assert len({one["id"] for one in chat.message["tool_calls"]}) == 2
        await chat.say(f"please, {SAID}")
        assert (CALLED if output == "text" else LINES) in models.policy.last_prompt


@both_kinds
async def test_the_model_may_write_several_and_a_repeat_is_dropped(chatting, models, output):
    says(models, output, f"{LINES}\n{LINES}")
    async with chatting(output) as chat:
        assert await chat.say(SAID) == BOTH


@both_kinds
@pytest.mark.parametrize(("old", "new"), [("", "intent__"), ("intent__", ""), ("a.", "b__")])
async def test_a_lesson_follows_its_tool_to_another_prefix(chatting, models, output, old, new):
    def named(prefix):
        return [one | {"name": prefix + one["name"]} for one in BOTH]

    says(models, output, f'{new}on {{"name": "x"}}')
    async with chatting(output, f"{old}on", f"{old}off") as chat:
        await teach(chat.core, {SAID: named(old)})
        offered = f"{new}on", f"{new}off"
        await chat.say(f"now {SAID}", *offered)
        assert f'{new}off {{"name": "fan"}}' in models.policy.last_prompt
        assert (await chat.say(SAID, *offered), chat.route) == (named(new), "remembered")
        await grade(chat.core, chat.id, reward=0)
        assert await chat.say(SAID, *offered) == [call(f"{new}on", "x")]
        await grade(chat.core, chat.id, expected=BOTH)
        assert await chat.say(SAID, *offered) == named(new)


@both_kinds
async def test_feedback_may_leave_the_prefix_out(chatting, models, output):
    offered = "intent__on", "intent__off"
    says(models, output, 'intent__on {"name": "x"}')
    async with chatting(output, *offered) as chat:
        await chat.say("fan off", *offered)
        await grade(chat.core, chat.id, expected=json.dumps(call("off", "fan")))
        assert (await memories(chat.core))[0]["answer"] == call("intent__off", "fan")


async def test_a_lesson_follows_a_prefix_in_the_agents_own_tools(chatting):
    async with chatting("tool_call", "on", "off", "fan.stop") as chat:
        await teach(chat.core, {SAID: BOTH, "stop the fan": call("fan.stop", "fan")})
    async with chatting("tool_call", "x__on", "x__off", "oven.stop") as chat:
        answer = await ask(chat.core, SAID)
        assert answer["output"] == [call("x__off", "fan"), call("x__on", "hall light")]
        examples = await memories(chat.core, "trajectory")
        assert [one["state"] for one in examples] == ["stale", "live"]


@both_kinds
async def test_a_lesson_that_does_not_apply_says_so(chatting, models, output):
    says(models, output, 'light.on {"name": "x"}')
    async with chatting(output, "fan.on", "light.on") as chat:
        await chat.say("air", "fan.on", "light.on")
        await grade(chat.core, chat.id, expected=call("fan.on", "fan"))
        with structlog.testing.capture_logs() as logged:
            assert await chat.say("air", "light.on") == [call("light.on", "x")]
        [memory] = await memories(chat.core, "trajectory")
        assert [one["tools"] for one in logged if one.get("memory") == memory["id"]] == [["fan.on"]]
        [unapplied] = (await chat.why())["not_applied"]
        assert unapplied["memory"] == memory["id"]
        assert 'unknown tool "fan.on"' in unapplied["reason"]
        assert memory["id"] in chat.core.warnings()[0]
        await chat.say("air", "fan.on")
        assert chat.core.warnings() == (await chat.why())["not_applied"] == []


@both_kinds
async def test_each_result_is_logged_and_no_call_is_made_twice(chatting, models, output):
    says(models, "text", f'{LINES}\non {{"name": "porch"}}')
    async with chatting(output) as chat:
        await teach(chat.core, {SAID: BOTH})
        await chat.say(SAID)
        assert await chat.report() == [call("on", "porch")]
        assert [one["tool"] for one in (await chat.why())["rounds"]] == ["off", "on"]


async def test_a_round_that_is_sent_again_costs_no_later_result(chatting, models):
    models.policy.says = [CALLED]
    async with chatting("text") as chat:
        await teach(chat.core, {SAID: call("on", "porch")})
        await chat.say(SAID)
        assert await chat.report() == await chat.send(chat.messages) == BOTH
        models.policy.says = ["Done."]
        await chat.report()
        steps = (one.step for one in chat.core.reader.continuations("a", chat.id))
        assert [one.call.arguments["name"] for one in steps][-2:] == ["fan", "hall light"]


async def test_results_cannot_multiply_their_call_in_the_log(chatting, models):
    models.policy.says = [CALLED]
    async with chatting("text") as chat:
        await chat.say(SAID)
        id = chat.message["tool_calls"][0]["id"]
        results = [{"role": "tool", "tool_call_id": id, "content": str(n)} for n in range(17)]
        body = {"model": "a", "messages": [*chat.messages, chat.message, *results]}
        reply = await chat.http.post("/v1/chat/completions", json=body)
        assert (reply.status_code, "more than 16 results" in reply.text) == (400, True)
        assert chat.core.reader.continuations("a", chat.id) == []


@both_kinds
async def test_a_caller_may_take_one_call_at_a_time(chatting, models, output):
    models.policy.says, singly = ["Done."], {"parallel_tool_calls": False}
    async with chatting(output) as chat:
        await teach(chat.core, {SAID: BOTH})
        assert await chat.say(SAID, **singly) == BOTH[:1]
        assert (await chat.report(**singly), models.policy.requests) == (BOTH[1:], [])
        assert (await chat.report(**singly), chat.message["content"]) == ([], "Done.")


async def test_a_program_that_reads_one_call_meets_no_list_until_one_is_taught(chatting, models):
    def may_make_several():
        return '"\\n" own' in models.policy.requests[-1].grammar

    says(models, "tool_call", 'off {"name": "fan"}')
    async with chatting("tool_call") as chat:
        await ask(chat.core, "pump off and porch light on")
        assert not may_make_several()
        await chat.say("pump off and porch light on")
        assert may_make_several()
        await teach(chat.core, {SAID: BOTH})
        await ask(chat.core, "and now what")
        assert may_make_several()
