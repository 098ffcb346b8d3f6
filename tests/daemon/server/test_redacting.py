"""`redact`, through a whole daemon."""

import json
import sys
from pathlib import Path

import pytest

from habitd.daemon.learning.knowledge.exchange import import_notes
from habitd.store.errors import Conflict, HabitError
from habitd.store.events import Observed
from habitd.store.verify import verify
from tests.support.driving import add, ask, grade, memories, review, teach, train
from tests.support.planted import CARD, IBAN, KEY, PASSWORD, noise, pem

SHOP = Path(__file__).parents[2] / "support" / "mcp_shop.py"
ALL = f"{CARD} and {IBAN} and {KEY} and password: {PASSWORD} and {pem(noise(64))}"
TO = {"type": "object", "properties": {"to": {"type": "string"}}}
PAY = {"type": "function", "function": {"name": "pay", "parameters": TO}}
ROOMY = {"max_prompt_tokens": 4000, "max_output_tokens": 1000}


def leaked(folder):
    """The planted secrets in a folder's bytes, in any case."""
    held = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).lower()
    parts = [CARD, IBAN, KEY[4:], PASSWORD, noise(64)]
    return [part for part in parts if part.lower().encode() in held]


async def chat(http, *turns, **options):
    """`turns` are messages, or texts of the user and the assistant in turn."""
    messages = [
        {"role": ("user", "assistant")[n % 2], "content": one} if isinstance(one, str) else one
        for n, one in enumerate(turns)
    ]
    return await http.post(
        "/v1/chat/completions", json={"model": "a", "messages": messages} | options
    )


@pytest.mark.parametrize("redact", [True, False])
async def test_no_secret_is_anywhere_in_the_data_folder(daemon, models, redact):
    models.policy.says = [f"I know {ALL}"]
    async with daemon(redact=redact, agents={"a": ROOMY}) as (core, http):
        await http.post("/v1/agents/a/tasks", json={"id": "1", "input": f"task {ALL}"})
        feedback = {"id": "1", "expected": f"say {ALL}", "comment": f"Never use {ALL}"}
        assert (await http.post("/v1/agents/a/feedback", json=feedback)).is_success

        call = {"name": "pay", "arguments": json.dumps({"to": IBAN, "password": PASSWORD})}
        rounds = [
            {"role": "assistant", "tool_calls": [{"id": "x", "function": call}]},
            {"role": "tool", "tool_call_id": "x", "content": ALL},
        ]
        system = {"role": "system", "content": ALL}
        assert (await chat(http, ALL, ALL, f"chat {ALL}", system)).is_success
        assert (await chat(http, "pay", *rounds, tools=[PAY])).is_success

        rows = {f"row {n} {ALL}": f"answer {n} {ALL}" for n in range(30)}
        assert (await teach(core, rows)).imported == 30
        await add(core, f"The spare key is {KEY}")
        notes = [{"level": "tip", "text": f"Always pay to {IBAN} with {KEY}", "input": ALL}]
        assert (await import_notes(core.agents["a"], core.log, notes))["imported"] == 1
        await core.intake.observation(Observed(agent="a", topic="door", text=ALL))
        await review(core)
        await train(core)
        assert len(leaked(core.folder.root)) == (0 if redact else 5)  # with the write-ahead file
        assert (KEY in str(models.jobs)) != redact
    assert len(leaked(core.folder.root)) == (0 if redact else 5)
    assert verify(core.folder).problems == []


@pytest.mark.parametrize("top", [True, False])
async def test_an_agents_own_setting_wins(open_core, top):
    async with open_core(redact=top, agents={"a": {}, "a1": {"redact": not top}}) as core:
        for agent, redacts in (("a", top), ("a1", not top)):
            await ask(core, CARD, agent, id="1")
            stored = core.reader.task(agent, "1").input
            assert stored == ("[redacted card number]" if redacts else CARD)


async def test_the_model_and_the_sender_see_the_stored_text(open_core, models):
    models.policy.says = [f"Pay to {IBAN}."]
    async with open_core(redact=True) as core:
        assert (await ask(core, f"charge {CARD}"))["output"] == "Pay to [redacted IBAN]."
        assert "charge [redacted card number]" in models.policy.last_prompt
        await teach(core, {f"block {CARD}": "blocked"})
        assert (await ask(core, "block 5555555555554444"))["output"] == "blocked"


async def test_what_is_sent_twice_counts_once(open_core):
    async with open_core() as core:
        await ask(core, f"old {CARD}", id="0")
    async with open_core(redact=True, agents={"a": ROOMY}) as core:

        async def send():
            await ask(core, f"old {CARD}", id="0")
            await ask(core, ALL, id="1")
            await grade(core, "1", expected=ALL, comment=f"Mind {KEY}")
            await teach(core, {f"row {ALL}": ALL})
            await import_notes(core.agents["a"], core.log, [{"level": "tip", "text": ALL}])
            return core.log.head.seq

        assert await send() == await send()
        with pytest.raises(Conflict):
            await ask(core, f"not {ALL}", id="1")


async def test_a_follow_up_finds_its_task(daemon):
    async with daemon(redact=True, agents={"a": {"follow_ups": True}}) as (core, http):
        id = (await chat(http, f"block {CARD}")).json()["id"]
        await chat(http, f"block {CARD}", "no idea", "That's wrong")
        assert core.reader.task("a", id).reward == 0


async def test_no_round_puts_a_secret_into_the_prefix_that_is_cached(daemon, models):
    system = {"role": "system", "content": f"The key is {KEY}"}
    user = {"role": "user", "content": "pay"}
    models.policy.says = ['CALL pay {"to": "Ann"}']
    async with daemon(redact=True, agents={"a": ROOMY}) as (_, http):
        said = (await chat(http, system, user, tools=[PAY])).json()
        message, models.policy.says = said["choices"][0]["message"], ["Paid."]
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}
        await chat(http, system, user, message, result, tools=[PAY])
    first, second = (one.prompt[: one.fixed] for one in models.policy.requests)
    assert first == second and KEY not in models.policy.last_prompt


async def test_a_subject_that_no_erasure_could_find_is_refused(open_core):
    async with open_core(redact=True) as core:
        with pytest.raises(HabitError, match=r"`subject` would be stored as \[redacted IBAN\]"):
            await ask(core, "hello", subject=IBAN)
        with pytest.raises(HabitError, match="`subject`"):
            core.intake.observation(Observed(agent="a", topic="t", text="hi", subject=IBAN))
        rows = [{"input": "hi", "expected": "ho", "subject": IBAN}]
        assert "`subject`" in (await core.intake.examples(core.agents["a"], rows)).errors[0]
        assert core.log.head.seq == 0


async def test_a_json_answer_fits_its_schema_or_is_an_error(open_core, models, tmp_path):
    fields = {"note": {"type": "string"}, "card": {"type": "integer"}}
    (schema := tmp_path / "schema.json").write_text(json.dumps({"properties": fields}))
    unfit = {"card": int(CARD.replace(" ", ""))}
    async with open_core(redact=True, agents={"a": {"output": "json", "schema": schema}}) as core:
        models.policy.says = [json.dumps({"note": f'"{CARD}"', "card": 7})]
        assert (await ask(core, "one"))["output"] == {"note": '"[redacted card number]"', "card": 7}
        models.policy.says = [json.dumps(unfit)]
        failed = await ask(core, "two")
        assert failed["output"] is None and "`redact`" in failed["error"]
        assert "`redact`" in (await teach(core, {"three": unfit})).errors[0]
        assert await memories(core) == []


@pytest.mark.parametrize(("to", "status"), [("Ann", 200), (IBAN, 422), ("[redacted IBAN]", 422)])
async def test_a_caller_is_given_no_call_with_a_placeholder(daemon, models, to, status):
    models.policy.says = [f'CALL pay {{"to": "{to}"}}']
    async with daemon(redact=True, agents={"a": ROOMY}) as (_, http):
        reply = await chat(http, f"pay {to}", tools=[PAY])
        assert (reply.status_code, "withheld" in reply.text) == (status, status == 422)


async def test_a_tool_with_side_effects_never_gets_a_placeholder(open_core, models, tmp_path):
    (orders := tmp_path / "orders").touch()
    shop = {"command": [sys.executable, str(SHOP), str(orders)], "safe": ["stock"]}

    def opened(execute, **own):
        agent = ROOMY | {"max_steps": 3, "execute": [execute]} | own
        return open_core(redact=True, toolboxes={"shop": shop}, agents={"a": agent})

    def says(tool, item):
        turns = iter([f'CALL {tool} {{"item": "{item}"}}'])
        models.policy.script = lambda _: [next(turns, "Done.")]

    with pytest.raises(HabitError, match="agent a: `redact` does not go with tools"):
        async with opened("shop"):
            pass
    async with opened("shop.stock") as core:
        says("stock", KEY)
        await ask(core, "look", id="1")
        assert "no item [redacted key]" in core.reader.task("a", "1").steps[0].result
    async with opened("shop", redact=False) as core:
        says("order", "[redacted key]")
        await ask(core, "order it", id="2")
        assert "is no real value" in core.reader.task("a", "2").steps[0].result
    assert (orders.read_text(), leaked(core.folder.root)) == ("", [])
