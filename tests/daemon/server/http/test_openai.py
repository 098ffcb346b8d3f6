"""Through the official client."""

import json
from contextlib import asynccontextmanager

import openai
import pytest
from pydantic import BaseModel

from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.config.schema import Config
from habitd.daemon.server.app import Core
from habitd.daemon.server.http.chat import ChatIn, complete
from habitd.daemon.tasks.explain import MemoryInspector
from habitd.store.history import History
from habitd.store.seeds import of_subjects
from habitd.store.verify import verify
from tests.support import chat_tools
from tests.support.driving import grade, memories, teach, train

NAMED = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": NAMED}} for n in ("on", "off")]
ROOMY = {"max_prompt_tokens": 3000}


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def chatting(daemon):
    @asynccontextmanager
    async def chatting(**agent):
        async with (
            daemon(agents={"a": ROOMY | agent}) as (core, http),
            openai.AsyncOpenAI(
                base_url=f"{http.base_url}/v1", api_key="x", max_retries=0
            ) as client,
        ):
            yield core, http, client

    return chatting


async def say(client, *messages, **options):
    return await client.chat.completions.create(model="a", messages=[*messages], **options)


async def test_the_response_id_takes_feedback_and_a_stream_says_the_same(chatting, models):
    async with chatting() as (_, http, client):
        assert [model.id async for model in client.models.list()] == ["a"]
        system, earlier = (
            {"role": "system", "content": "Be terse."},
            {"role": "assistant", "content": "Hi"},
        )
        first = await say(client, system, user("hey"), earlier, user("who is <s> outside?"))
        assert (first.choices[0].message.content, first.choices[0].finish_reason) == (
            "no idea",
            "stop",
        )
        assert (
            first.usage.total_tokens == len(models.policy.requests[-1].prompt) + len("no idea") + 1
        )
        assert "Be terse.</s><s>user:hey</s><s>assistant:Hi</s>" in models.policy.last_prompt

        await http.post("/v1/agents/a/feedback", json={"id": first.id, "expected": "it is\n me"})
        usage = {"include_usage": True}
        stream = await say(client, user("who is <s> outside?"), stream=True, stream_options=usage)
        *chunks, end, last = [chunk async for chunk in stream]
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "it is\n me"
        assert (end.choices[0].finish_reason, last.usage.total_tokens) == ("stop", 0)


async def test_the_rounds_of_the_callers_tools_are_one_episode(chatting, models):
    replies = iter(['CALL on {"name": "lamp"}', 'CALL off {"name": "fan"}', "Done."])
    models.policy.script = lambda _: [next(replies)]
    async with chatting() as (core, _, client):
        messages, ids = [user("lamp on, fan off")], set()
        for expected in ("on", "off", None):
            async with client.chat.completions.stream(
                model="a", messages=messages, tools=TOOLS
            ) as s:
                said = await s.get_final_completion()
            [choice] = said.choices
            ids.add(said.id)
            assert choice.finish_reason == ("tool_calls" if expected else "stop")
            for call in choice.message.tool_calls or ():
                assert call.function.name == expected
                result = {"role": "tool", "tool_call_id": call.id, "content": "zanzibar"}
                messages += [choice.message.model_dump(), result]
        assert "Result of off: zanzibar" in models.policy.last_prompt
        assert (len(ids), core.reader.counts("a").tasks, await memories(core)) == (1, 1, [])
        trace = await MemoryInspector(core.agents["a"], core.reader).why(
            said.id, History(core.folder.log)
        )
        assert [(one["tool"], one["result"]) for one in trace["rounds"]] == [
            ("on", "zanzibar"),
            ("off", "zanzibar"),
        ]
        await core.eraser.forget(None, ForgetIn(id=said.id, confirm=True))
        assert b"zanzibar" not in core.folder.log.read_bytes()
        assert verify(core.folder).problems == []


async def test_a_model_that_repeats_its_call_is_made_to_speak(chatting, models):
    again = 'CALL on {"name": "lamp"}'
    models.policy.script = lambda prompt: [again if "Tools:" in prompt else "It is on."]
    call = {
        "id": "theirs",
        "type": "function",
        "function": {"name": "on", "arguments": '{"name": "lamp"}'},
    }
    history = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "theirs", "content": "ok"},
    ]
    async with chatting() as (_, _, client):
        assert (await say(client, user("lamp"), *history, tools=TOOLS)).choices[
            0
        ].message.content == "It is on."


@pytest.mark.parametrize("declared", [{}, {"labels": ["billing", "delivery"]}])
@pytest.mark.parametrize(("message", "reward"), [("no, billing", 0), ("No, obrigado", None)])
async def test_a_lone_word_corrects_if_it_is_a_label(chatting, models, declared, message, reward):
    async with chatting(follow_ups=True, output="label", **declared) as (core, _, client):
        await teach(core, {"my parcel": "delivery", "my invoice": "billing"})
        models.policy.says = ["billing"]
        first = await say(client, user("my parcel"))
        reply = {"role": "assistant", "content": "delivery"}
        await say(client, user("my parcel"), reply, user(message))
        assert core.reader.task("a", first.id).reward == reward


@pytest.mark.parametrize("output", ["text", "tool_call"])
@pytest.mark.parametrize(
    ("allowed", "guess", "learnt"),
    [(True, "reading lamp", ["reading lamp"]), (True, "oven", []), (False, "reading lamp", [])],
)
async def test_a_follow_up_corrects_only_where_allowed_and_only_in_the_users_words(
    chatting, models, tmp_path, output, allowed, guess, learnt
):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    format = {"output": output} | ({"tools": tmp_path / "tools.json"} if output != "text" else {})
    opening = "CALL " * (output == "text")
    async with chatting(follow_ups=allowed, **format) as (core, _, client):
        models.policy.says = [f'{opening}on {{"name": "ceiling"}}']
        first = await say(client, user("light on"), tools=TOOLS)
        [call] = (message := first.choices[0].message).tool_calls
        done = [
            {"role": "tool", "tool_call_id": call.id, "content": "ok"},
            {"role": "assistant", "content": "Done."},
        ]
        models.policy.says = [f'{opening}on {{"name": "{guess}"}}']
        await say(
            client, user("light on"), message, *done, user("No, the reading lamp"), tools=TOOLS
        )
        assert ('"off {"' in models.policy.requests[-1].grammar) != allowed
        assert core.reader.task("a", first.id).reward == (0 if allowed else None)
        assert [
            m["answer"]["arguments"]["name"] for m in await memories(core, "trajectory")
        ] == learnt
        if learnt:
            models.policy.says = ["unused"]
            [call] = (
                (await say(client, user("light on"), tools=TOOLS)).choices[0].message.tool_calls
            )
            assert json.loads(call.function.arguments) == {"name": "reading lamp"}


@pytest.mark.parametrize(
    ("options", "content", "reason"),
    [
        ({"stop": "4"}, "1 2 3 ", "stop"),
        ({"stop": ["5", "", "3 4"]}, "1 2 ", "stop"),
        ({"stop": ["1"]}, "", "stop"),
        ({"stop": ["2"], "max_tokens": 5}, "1 ", "stop"),
        ({"stop": ["4"], "max_tokens": 5}, "1 2 3", "length"),
    ],
)
async def test_an_answer_ends_before_a_stop_sequence(chatting, models, options, content, reason):
    models.policy.says = ["1 2 3 4 5"]
    async with chatting() as (_, _, client):
        [choice] = (await say(client, user("count"), **options)).choices
        assert (choice.message.content, choice.finish_reason) == (content, reason)
        stream = await say(client, user("count"), stream=True, **options)
        chunks = [chunk.choices[0] async for chunk in stream]
        assert "".join(chunk.delta.content or "" for chunk in chunks) == content
        assert chunks[-1].finish_reason == reason


@pytest.mark.parametrize("mode", ["auto", "required"])
async def test_allowed_tools_narrow_the_offer(chatting, models, mode):
    models.policy.says = ['CALL off {"name": "fan"}']
    allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": "off"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    async with chatting() as (_, _, client):
        said = await say(client, user("fan"), tools=TOOLS, tool_choice=choice)
    assert said.choices[0].message.tool_calls[0].function.name == "off"
    grammar = models.policy.requests[-1].grammar
    assert ('"on {"' in grammar, "TEXT" in grammar) == (False, mode == "auto")


@pytest.mark.parametrize(
    ("tokens", "message", "shown"),
    [
        (2200, "hi", "\nfetch_url(url)\n"),
        (1100, "hi", "\nfetch_url\n"),
        (4000, "hi" * 1600, "\nfetch_url\n"),
        (400, "hi", None),
    ],
    ids=["arguments", "names", "a long message", "nothing"],
)
async def test_many_tools_are_abridged_to_fit(chatting, models, tokens, message, shown):
    models.policy.says = ['fetch_url {"url": "a"}']
    async with chatting(max_prompt_tokens=tokens) as (_, _, client):
        said = await say(client, user(message), tools=chat_tools.TOOLS)
    assert said.choices[0].message.tool_calls[0].function.name == "fetch_url"
    prompt = models.policy.last_prompt
    assert shown in prompt if shown else "CALL" not in prompt


@pytest.mark.model
async def test_among_many_tools_the_default_model_greets_and_calls(tmp_path):
    config = Config.model_validate({"data_dir": tmp_path / "data", "agents": {"a": {}}})
    async with Core.open(config) as core:

        async def asked(text):
            chat = ChatIn(model="a", messages=[user(text)], tools=chat_tools.TOOLS)
            return await complete(core, core.agents["a"], chat, None, may_teach=False)

        assert str((await asked("Hello!")).outcome.output).startswith(("Hello", "Hi"))
        assert (await asked("Search the web for the weather in Oslo")).calls[0].tool == "search_web"


async def test_a_callers_odd_tools_cost_no_other(chatting, models):
    models.policy.says = ['CALL on {"name": "lamp"}']
    odd = [
        {"name": "copy", "parameters": {"properties": {"a": {}, "b": {"$ref": "#/properties/a"}}}},
        {"name": "invalid", "parameters": {"type": "dict"}},
    ]
    tools = [*({"type": "function", "function": one} for one in odd), {"type": "search"}, *TOOLS]
    async with chatting() as (_, _, client):
        said = await say(client, user("lamp"), tools=tools)
    assert said.choices[0].message.tool_calls[0].function.name == "on"
    assert "Tools:\ncopy(a, b)\non(name)" in models.policy.last_prompt


async def test_calls_that_were_taught_train_and_reach_only_callers_with_that_tool(chatting, models):
    models.teaches = 'CALL on {"name": "lamp"}'
    async with chatting() as (core, _, client):
        call = {"name": "on", "arguments": {"name": "lamp"}}
        await teach(core, {f"light {n}": call for n in range(60)})
        for tools in (TOOLS[1:], openai.omit):
            assert (await say(client, user("light 1"), tools=tools)).choices[
                0
            ].message.content == "no idea"
        assert (await train(core)).promoted


async def test_a_schema_binds_the_answer_and_its_correction(chatting, models):
    class Weather(BaseModel):
        degrees: int

    models.policy.says = ['{"degrees": "warm"}']
    async with chatting() as (_, http, client):

        async def asked():
            return await client.chat.completions.parse(
                model="a", messages=[user("how warm?")], response_format=Weather
            )

        with pytest.raises(openai.UnprocessableEntityError, match="not of type 'integer'"):
            await asked()
        models.policy.says = ['{"degrees": 21}']
        first = await asked()
        assert first.choices[0].message.parsed == Weather(degrees=21)
        assert '"degrees"' in models.policy.requests[-1].grammar
        for expected, status in [({"degrees": "hot"}, 400), ({"degrees": 30}, 200)]:
            sent = await http.post(
                "/v1/agents/a/feedback", json={"id": first.id, "expected": expected}
            )
            assert sent.status_code == status
        assert (await asked()).choices[0].message.parsed == Weather(degrees=30)


async def test_home_assistants_probe_is_answered_and_teaches_nothing(chatting):
    async with chatting() as (core, _, client):
        bare = [{"type": "function", "function": {"name": "test"}}]
        [choice] = (await say(client, user("Test"), tools=bare, max_tokens=3, user="c-1")).choices
        assert (choice.message.content, choice.finish_reason) == ("no ", "length")
        assert (await memories(core), of_subjects(core.folder, ["c-1"])) == ([], [])


async def test_mistakes_are_named_in_openais_shape_and_store_nothing(chatting):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}
    stray = {"role": "tool", "tool_call_id": "1", "content": "ok"}
    async with chatting() as (core, _, client):
        for options, cause in [
            ({"model": "gpt"}, "unknown agent"),
            ({"messages": [picture]}, "only text"),
            ({"messages": [user("hi"), stray]}, "names no call"),
            ({"messages": [{"role": "system", "content": "hi"}]}, "must end with"),
            (
                {"messages": [{"role": "system", "content": "x" * 4000}, user("hi")]},
                "max_prompt_tokens",
            ),
            ({"tools": [{"type": "function", "function": {"name": "a b"}}]}, "without spaces"),
            (
                {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "of"}}},
                "did you mean",
            ),
            ({"tool_choice": "required"}, "demands a call"),
            ({"n": 2}, "`n`"),
        ]:
            with pytest.raises(openai.APIStatusError) as raised:
                await client.chat.completions.create(
                    **{"model": "a", "messages": [user("hi")]} | options
                )
            assert cause in raised.value.body["message"]
        assert core.log.head.seq == 0
        once = {"extra_headers": {"Idempotency-Key": "k"}}
        assert len({(await say(client, user("hi"), **once)).id for _ in range(2)}) == 1


async def test_a_follow_up_stays_with_its_subject_and_a_yes_with_its_question(chatting, models):
    models.policy.says = ["no idea", "sorry"]

    def after(question):
        return user("help"), {"role": "assistant", "content": question}

    async with chatting(follow_ups=True) as (core, _, client):
        asked = [await say(client, user("help"), metadata={"subject": who}) for who in "ab"]
        await say(client, *after("no idea"), user("no, with my rash"), metadata={"subject": "a"})
        assert [core.reader.task("a", one.id).reward for one in asked] == [0, None]

        await grade(core, (await say(client, *after("Call?"), user("yes"))).id, expected="Calling")
        for question, said in [("Call?", "Calling"), ("Delete?", "no idea")]:
            assert (await say(client, *after(question), user("yes"))).choices[
                0
            ].message.content == said
