"""A daemon in front of a mock of the owner's larger model, through the official client."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager

import openai
import pytest

from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.config.schema import Config
from habitd.daemon.evaluation.risk import RiskMonitor
from habitd.daemon.learning.jobs import TrainJob
from habitd.daemon.tasks import explain
from habitd.store.verify import verify
from tests.support import tiny_encoder
from tests.support.driving import add, ask, grade, memories, run, teach
from tests.support.endpoint import calling, event, saying

LABEL = {"output": "label", "write": False}
NAMED = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "on", "parameters": NAMED}}]


def user(content):
    return {"role": "user", "content": content}


def ticket(n):
    return f"{('invoice charged twice', 'parcel never came')[n % 2]} n{n}"


def by_topic(asked):
    return saying("billing" if "invoice" in asked["messages"][-1]["content"] else "delivery")


@pytest.fixture
def cascade(daemon, endpoint):
    endpoint.reply = by_topic

    @asynccontextmanager
    async def cascade(agents=None, **upstream):
        tables = {"agents": {"a": LABEL} if agents is None else agents}
        async with (
            daemon(upstream=endpoint.table | upstream, **tables) as (core, http),
            openai.AsyncOpenAI(
                base_url=f"{http.base_url}/v1", api_key="x", max_retries=0
            ) as client,
        ):

            async def say(*messages, model="a", **options):
                return await client.chat.completions.create(
                    model=model, messages=messages, **options
                )

            yield core, say

    return cascade


async def route_of(core, say, n, **options):
    reply = await say(user(ticket(n)), **options)
    for one in core.cascades.values():
        await one.settled()
    return reply.habitd["route"]


async def until_local(core, say, **options):
    for n in range(200):
        if await route_of(core, say, n, **options) != "upstream":
            return n
    raise AssertionError("it never took over")


async def test_a_request_goes_there_unchanged_and_is_learnt_only_if_it_is_one_text(
    cascade, endpoint
):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 500_000}}
    earlier = [user("hello"), {"role": "assistant", "content": "hi"}]
    options = {"temperature": 0.7, "seed": 3, "tools": TOOLS, "n": 2, "extra_body": {"top_k": 5}}
    endpoint.reply = lambda _: saying("billing")
    async with cascade() as (core, say):
        for messages in ([user([image])], [*earlier, user("and now?")], [earlier[1], user("yes")]):
            reply = await say(*messages, **options)
            assert (reply.choices[0].message.content, reply.habitd) == (
                "billing",
                {"route": "upstream"},
            )
            sent = {key: value for key, value in options.items() if key != "extra_body"}
            assert endpoint.heard[-1][1:] == (
                None,
                sent | {"top_k": 5, "model": "big", "messages": messages},
            )
        assert await memories(core) == []

        reply = await say(user("charged twice"))
        [memory] = await memories(core)
        assert (memory["task"], memory["author"], memory["answer"]) == (
            reply.id,
            "upstream",
            "billing",
        )
        status = (await core.status())["agents"]["a"]
        assert (
            status["graded"],
            status["held_out"],
            status["upstream"]["requests"]["upstream"],
        ) == (0, 0, 4)
        assert (await explain.dataset(core.agents["a"], core.reader))["answers"] == []
        assert await core.accuracy.accuracy(core.agents["a"]) is None
        assert (await say(user("charged twice"))).habitd["route"] == "upstream"  # nothing is proved


async def test_a_stream_comes_back_as_it_arrives(cascade, endpoint):
    seen = threading.Event()

    def chunks():
        yield event("bill")
        assert seen.wait(10)
        yield event("ing")[:20]
        yield event("ing")[20:] + event(finish="stop") + b"data: [DONE]\n\n"

    endpoint.reply = lambda _: (200, {}, chunks())
    async with cascade() as (core, say):
        text = ""
        async for chunk in await say(user("charged twice"), stream=True):
            text += chunk.choices[0].delta.content or ""
            seen.set()
        assert (text, chunk.habitd["route"]) == ("billing", "upstream")
        assert core.reader.task("a", chunk.id).upstream.value == "billing"


async def test_a_streamed_call_is_learnt_and_a_broken_stream_is_not(cascade, endpoint):
    def delta(**function):
        calls = [{"index": 0, "function": function}]
        return f"data: {json.dumps({'choices': [{'delta': {'tool_calls': calls}}]})}\n\n".encode()

    parts = [delta(name="on", arguments=""), delta(arguments='{"name":'), delta(arguments='"fan"}')]
    async with cascade({"a": {}}) as (core, say):
        endpoint.reply = lambda _: (200, {}, parts)
        with pytest.raises(openai.APIError, match="broke off"):
            [one async for one in await say(user("cut"), tools=TOOLS, stream=True)]
        for text, end in (
            ("no reason", b"data: [DONE]\n\n"),
            ("fan on", event(finish="tool_calls")),
        ):
            endpoint.reply = lambda _, end=end: (200, {}, [*parts, end])
            assert [one async for one in await say(user(text), tools=TOOLS, stream=True)]
        learnt = [(one["text"], one["answer"]) for one in await memories(core)]
        assert learnt == [("fan on", {"name": "on", "arguments": {"name": "fan"}})]


async def test_it_takes_over_what_it_proves_and_goes_back_when_upstream_changes(cascade, endpoint):
    prices = {"max_error": 0.2, "input_price": 1, "output_price": 2}
    async with cascade(**prices) as (core, say):
        assert await until_local(core, say) > 20
    async with cascade(**prices) as (core, say):  # the proof is in the log
        asked = len(endpoint.heard)
        routes = [await route_of(core, say, n) for n in range(200, 260)]
        figures = (await core.status())["agents"]["a"]["upstream"]
        assert routes.count("voted") > 50 and 0 < len(endpoint.heard) - asked < 50
        assert figures["audited_error"] == 0 and figures["saved"]["money"] > 0
        other = [{"role": "system", "content": "Name the mood."}, user(ticket(260))]
        assert (await say(*other)).habitd["route"] == "upstream"

        endpoint.reply = lambda _: saying("other")
        routes = [await route_of(core, say, n) for n in range(300, 360)]
        assert "upstream" in routes and routes.count("voted") < 40
    async with cascade(**prices, model="bigger") as (core, say):
        assert await route_of(core, say, 400) == "upstream"
    assert not verify(core.folder).problems


async def test_the_owners_word_outranks_upstreams(cascade, endpoint):
    async with cascade() as (core, say):
        reply = await say(user(ticket(0)))
        await grade(core, reply.id, expected="fraud")
        again = await say(user(ticket(0)))
        assert (again.choices[0].message.content, again.habitd["route"]) == ("fraud", "remembered")
        assert len(endpoint.heard) == 1

        rejected = await say(user(ticket(1)))
        await grade(core, rejected.id, reward=0)
        await say(user(ticket(1)))
        assert [one["author"] for one in await memories(core)] == ["owner"]


async def test_a_task_goes_there_with_the_owners_lessons_and_is_held_to_its_form(cascade, endpoint):
    async with cascade({"a": LABEL | {"labels": ["billing", "delivery"]}}) as (core, _):
        await teach(core, {"invoice for a lost parcel": "delivery"})
        await add(core, "Mind the postage on an invoice.")
        endpoint.reply = lambda _: saying("**Billing.**")
        first = await ask(core, "invoice for postage paid twice")
        assert (first["output"], first["route"], first["unsure"]) == ("billing", "upstream", False)

        endpoint.reply = lambda _: saying("No idea.")
        assert "no valid answer" in (await ask(core, "invoice for postage"))["error"]
        prompt = json.dumps(endpoint.heard[-1][2])
        assert "a lost parcel" in prompt and "Mind the postage" in prompt
        assert "paid twice" not in prompt  # its own answer


async def test_it_names_the_first_label_and_calls_a_tool_of_the_agent(cascade, endpoint, tmp_path):
    (tools := tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    async with cascade({"a": LABEL, "home": {"output": "tool_call", "tools": tools}}) as (core, _):
        assert (await ask(core, ticket(0)))["output"] == "billing"
        assert (await ask(core, ticket(1)))["output"] == "delivery"
        endpoint.reply = lambda _: calling("on", '{"name": "fan"}')
        assert (await ask(core, "fan on", "home"))["output"]["arguments"] == {"name": "fan"}


@pytest.mark.parametrize("fault", ["500", "429", "401", "slow", "budget", "down"])
@pytest.mark.parametrize("on_failure", ["local", "refuse"])
async def test_when_upstream_fails(cascade, endpoint, models, fault, on_failure):
    released, keys = threading.Event(), {"on_failure": on_failure, "timeout": 0.3}
    keys |= {
        "budget": {"daily_requests": 0},
        "down": {"url": f"http://127.0.0.1:{free_port()}/v1"},
    }.get(fault, {})
    status = int(fault) if fault.isdigit() else 200
    endpoint.reply = lambda _: (
        fault == "slow" and released.wait(5),
        (status, {"retry-after": "9"}, "{}"),
    )[1]
    async with cascade({"a": {}}, **keys) as (core, say):
        task = await ask(core, "first")
        if on_failure == "local":
            assert (task["output"], task["route"], task["fallback"]) == ("no idea", "full", True)
            reply = await say(user("second"))
            assert (reply.choices[0].message.content, reply.habitd["fallback"]) == ("no idea", True)
        else:
            assert "upstream" in task["error"] and not models.policy.requests
            with pytest.raises(openai.InternalServerError, match=r"503.*upstream"):
                await say(user("second"))
        assert any("upstream" in one for one in core.warnings()) and not core.outages()
        assert await memories(core) == []
        released.set()


@pytest.mark.parametrize("stream", [False, True])
async def test_a_web_page_in_place_of_a_reply_is_an_outage(cascade, endpoint, stream):
    endpoint.reply = lambda _: (200, {}, "\n<html>Sign in</html>")
    async with cascade(on_failure="refuse") as (_, say):
        with pytest.raises(openai.InternalServerError, match="answered with a web page"):
            await say(user("charged twice"), stream=stream)


async def test_an_outage_is_over_once_any_agent_is_answered(cascade, endpoint):
    endpoint.reply = lambda _: (500, {}, "{}")
    async with cascade({"a": {}, "b": {}}) as (core, say):
        await say(user("first"))
        assert core.cascades.problems() == ["upstream big failed: it answered HTTP 500"]
        endpoint.reply = by_topic
        await say(user("second"), model="b")
        assert not core.cascades.problems()


async def test_a_request_for_logprobs_is_never_answered_locally(cascade):
    async with cascade(max_error=0.5) as (core, say):
        n = await until_local(core, say)
        assert await route_of(core, say, n + 1, logprobs=True) == "upstream"
        assert await route_of(core, say, n + 1) == "voted"


async def test_the_totals_follow_new_requests_and_a_rename(cascade):
    async def counted(core, name):
        await core.log.append()
        return core.cascades.describe(name)["requests"]["upstream"]

    async with cascade() as (core, say):
        for n in (1, 2):
            await route_of(core, say, n)
            assert await counted(core, "a") == await counted(core, "a") == n
    async with cascade({"b": LABEL}) as (core, say):
        await say(user("one"), user("two"), model="b")
        assert await counted(core, "b") == 1
        await core.renamer.agent("a", "b")
        assert await counted(core, "b") == 3


async def test_upstreams_model_is_listed(daemon, endpoint):
    upstream = endpoint.table | {"model": "maker/big:7b"}
    async with daemon(upstream=upstream, agents={"a": {}}) as (_, http):
        listed = (await http.get("/v1/models")).json()["data"]
        assert [one["id"] for one in listed] == ["a", "maker/big:7b"]
        assert (await http.get("/v1/models/maker/big:7b")).json() == listed[1]


async def test_a_request_that_upstream_refuses_gets_its_own_error(cascade, endpoint):
    endpoint.reply = lambda _: (400, {}, '{"error": {"message": "top_k is unknown"}}')
    async with cascade() as (core, say):
        with pytest.raises(openai.BadRequestError, match="top_k is unknown"):
            await say(user("hello"))
        assert core.warnings() == []


async def test_the_days_budget_is_shared_and_outlasts_a_restart(cascade, endpoint):
    body = json.loads(saying("x")[2]) | {
        "usage": {"prompt_tokens": 400_000, "completion_tokens": 1}
    }
    endpoint.reply = lambda _: (200, {}, json.dumps(body))
    keys = {"daily_budget": 1, "input_price": 1.5}
    for agent, fallback in (("a", None), ("b", None), ("a", True)):
        async with cascade({"a": {}, "b": {}}, **keys) as (core, _):
            assert (await ask(core, f"hello {fallback}", agent)).get("fallback") is fallback


async def test_a_slow_request_holds_up_nobody_and_a_local_agent_sends_nothing(cascade, endpoint):
    released = threading.Event()
    endpoint.reply = lambda asked: ("slow" in str(asked) and released.wait(9), saying("x"))[1]
    async with cascade({"a": {}, "b": {}, "c": {"upstream": False}}) as (core, say):
        slow = asyncio.gather(say(user("slow")), ask(core, "slow too"))
        async with asyncio.timeout(5):
            await say(user("quick"))
            await ask(core, "quick", "b")
            assert (await say(user("a secret"), model="c")).habitd["route"] == "full"
        with pytest.raises(openai.NotFoundError):
            await say(user("a secret"), model="cc")
        released.set()
        await slow
    assert "secret" not in str(endpoint.heard)


async def test_each_system_prompt_becomes_an_agent_up_to_the_limit(cascade):
    for prompts in (("one", "two", "three"), ("three", "two")):
        async with cascade({}, most_agents=2) as (core, say):
            for prompt in prompts:
                system = {"role": "system", "content": f"{prompt} " * 2000}
                await say(system, user(f"invoice {prompt}"), model="big")
    async with cascade({}, most_agents=2) as (core, say):
        inputs = {
            name: {task.input for task in core.reader.answered(name, 9)} for name in core.agents
        }
        assert (await core.status())["relayed"]["requests"]["upstream"] == 2
        assert inputs == {"auto-1": {"invoice one"}, "auto-2": {"invoice two"}}


async def test_an_agent_that_made_itself_learns_an_encoder(cascade, endpoint, models, tmp_path):
    tiny_encoder.attach(models, tmp_path / "bert")

    def reply(asked):
        call = tiny_encoder.CALLS[asked["messages"][-1]["content"].lower()]
        return calling(call["name"], json.dumps(call["arguments"]))

    endpoint.reply, tools = (
        reply,
        [{"type": "function", "function": one} for one in tiny_encoder.TOOLS],
    )
    async with cascade({}, most_agents=1, max_error=0.3) as (core, say):
        for text in tiny_encoder.CALLS:
            await say(user(text), model="big", tools=tools)
        assert (await run(core, TrainJob(quick=True), "auto-1")).encoder.promoted
        for text, call in tiny_encoder.CALLS.items():
            reply = await say(user(text.capitalize()), model="big", tools=tools)
            await core.cascades["auto-1"].settled()
            if reply.habitd["route"] == "encoder":
                assert reply.choices[0].message.tool_calls[0].function.name == call["name"]
                return
        raise AssertionError("it never took over")


async def test_the_language_model_shadows_until_it_has_proved_itself(cascade, endpoint, models):
    endpoint.reply = lambda asked: saying(f"about {asked['messages'][-1]['content'].split()[-1]}")
    models.policy.script = lambda prompt: [f"about {prompt.rpartition('</s>')[0].split()[-1]}"]
    models.policy.probability = 0.9
    async with cascade({"a": {"write": False}}, max_error=0.3) as (core, say):
        assert await until_local(core, say) > 40
        assert await route_of(core, say, 500) == "full"


async def test_an_erasure_takes_what_upstream_said(cascade, endpoint):
    endpoint.reply = lambda _: saying("Zebediah Quux lives at Elm Row")
    async with cascade({"a": {}}) as (core, say):
        await say(user("where is Zebediah?"), metadata={"subject": "z"})
        plan = await core.eraser.forget("a", ForgetIn(subject="z", confirm=True))
        assert plan["agents"]["a"]["memories"] == 1 and await memories(core) == []
        assert (await core.status())["agents"]["a"]["upstream"]["requests"]["upstream"] == 1
    files = (path for path in core.folder.root.rglob("*") if path.is_file())
    assert not any(b"Zebediah" in path.read_bytes() for path in files)
    assert not verify(core.folder).problems


async def test_a_repeated_key_is_asked_there_once(cascade, endpoint):
    async with cascade() as (_, say):
        first, again = [
            await say(user(ticket(0)), extra_headers={"idempotency-key": "k"}) for _ in "12"
        ]
        assert (again.id, again.choices[0].message.content) == (first.id, "billing")
        assert len(endpoint.heard) == 1


def test_an_agent_inherits_upstream_but_no_key_for_another_server():
    shared = {"url": "https://a/v1", "model": "m", "key_file": "/k", "max_error": 0.1}
    tables = {"same": {"model": "n"}, "other": {"url": "https://b/v1"}, "local": False}
    agents = {"plain": {}} | {name: {"upstream": table} for name, table in tables.items()}
    plain, same, other, local = (
        one.upstream
        for one in Config.model_validate({"upstream": shared, "agents": agents}).agents.values()
    )
    assert (plain.model, same.model, same.key_file) == ("m", "n", plain.key_file)
    assert (other.key_file, other.max_error, local) == (None, 0.1, None)
    assert Config.model_validate({"agents": {"a": {}}}).agents["a"].upstream is None


async def test_with_redaction_a_chat_goes_whole_and_no_secret_is_stored(cascade, endpoint):
    card = "4111 1111 1111 1111"
    endpoint.reply = lambda _: saying(f"it is {card}")
    async with cascade({"a": {"redact": True}}) as (core, say):
        for text in (f"is it {card}?", "which card?"):
            assert (await say(user(text))).choices[0].message.content == f"it is {card}"
        assert card in str(endpoint.heard[0]) and await memories(core) == []
        await ask(core, f"block {card}")
        assert card not in str(endpoint.heard[-1])
    files = (path for path in core.folder.root.rglob("*") if path.is_file())
    assert not any(card.encode() in path.read_bytes() for path in files)


async def test_with_redaction_the_prefix_that_is_cached_has_no_secret(cascade, endpoint, models):
    card = "4111 1111 1111 1111"
    async with cascade({"a": {"redact": True}}) as (core, say):
        proved = RiskMonitor(0.1, 0.95, 0.1)
        proved.threshold = 2  # so the model is asked, and upstream answers
        core.cascades["a"]._monitor = lambda _: proved
        await say({"role": "system", "content": f"Charge {card}"}, user(ticket(2)))
        assert card in str(endpoint.heard[0])
        assert "Charge [redacted card number]" in models.policy.last_prompt


async def test_repeats_prove_nothing_about_another_route(cascade):
    async with cascade(max_error=0.2) as (core, say):
        routes = [await route_of(core, say, n % 2) for n in range(80)]
        assert routes[-1] == "remembered" and await route_of(core, say, 2) == "upstream"


async def test_an_audit_that_fails_is_a_problem(cascade, endpoint):
    async with cascade(max_error=0.2, audit_share=1) as (core, say):
        await until_local(core, say)
        endpoint.reply = lambda _: (400, {}, "about the invoice")
        assert await route_of(core, say, 300) == "voted"
        assert core.warnings() == ["the last audit of a failed: it answered HTTP 400"]


async def test_a_reply_that_was_not_kept_is_asked_for_again(cascade, endpoint):
    endpoint.reply = lambda _: saying("two\nlines")
    async with cascade() as (_, say):
        for _ in range(2):
            reply = await say(user("hello"), extra_headers={"idempotency-key": "k"})
            assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
                "two\nlines",
                "stop",
            )
