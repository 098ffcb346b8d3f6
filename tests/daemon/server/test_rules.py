"""Rules in a running daemon: from the comment to each route, the cycle and erasure."""

import json

import pytest

from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.config.schema import Retention
from habitd.daemon.learning.knowledge import exchange
from habitd.daemon.tasks import curation
from habitd.store.errors import HabitError, NotFound
from tests.support.driving import add, ask, edit_memory, grade, memories, teach, train
from tests.support.endpoint import calling, event, saying

LABELS = ["billing", "finance", "legal"]
INBOX = {
    "agents": {"a": {"output": "label", "labels": LABELS, "write": False, "check_scope": False}}
}
OVER_500 = "Anything over 500 euros goes to finance."
BILLS = {f"invoice of {amount} euros is wrong": "billing" for amount in range(100, 900, 20)}


class Mentions:
    """Takes a statement to follow from a text that has its last word."""

    failing = False

    def probability(self, text, statement):
        if self.failing:
            raise HabitError("model.entailment: it cannot be downloaded")
        return float(statement.split()[-1] in text)


async def comment(http, core, input, said, expected="finance", id="t", **more):
    await ask(core, input, id=id, **more)
    body = {"id": id, "comment": said, "expected": expected}
    reply = await http.post("/v1/agents/a/feedback", json=body)
    return reply.json()["note"]


async def output(core, input):
    return (await ask(core, input))["output"]


@pytest.fixture(autouse=True)
def _says_billing(models):
    models.policy.says = ["billing"]


async def test_a_rule_holds_at_once_and_only_where_its_condition_does(daemon, models):
    async with daemon(**INBOX) as (core, http):
        await teach(core, BILLS)
        note = await comment(http, core, "my bill of 950 euros is wrong", OVER_500)
        asked = len(models.policy.requests)
        ruled = await ask(core, "€780 was taken")
        assert (ruled["output"], ruled["route"]) == ("finance", "rule")
        assert (ruled["memories"], len(models.policy.requests)) == ([note["id"]], asked)

        assert await output(core, "my bill of 95 euros is wrong") == "billing"
        assert "finance</s>" not in models.policy.last_prompt  # the corrected example
        assert "500 euros goes" not in models.policy.last_prompt


async def test_the_reply_lists_what_changes_and_warns_of_verified_answers(daemon):
    async with daemon(**INBOX) as (core, http):
        await teach(core, BILLS)
        await ask(core, "a charge of 501 EUR", id="ungraded")
        note = await comment(http, core, "950 euros?", OVER_500)
    assert (note["tried"], note["changed"], note["contradicted"]) == (41, 20, 19)
    assert "This changes 20 of your 41 answers. Warning: it disagrees with 19" in note["summary"]
    assert note["changes"][-1] == {
        "id": "ungraded",
        "input": "a charge of 501 EUR",
        "before": "billing",
        "after": "finance",
        "verified": False,
    }


async def test_a_token_that_may_only_teach_sees_no_other_task(daemon, tmp_path):
    (tmp_path / "key").write_text("k" * 32)
    (tmp_path / "key").chmod(0o600)
    tokens = {"t": {"file": tmp_path / "key", "scopes": ["teach"]}}
    async with daemon(**INBOX, tokens=tokens) as (core, http):
        await teach(core, BILLS)
        http.headers["authorization"] = f"Bearer {'k' * 32}"
        note = await comment(http, core, "950 euros?", OVER_500)
    assert (note["changed"], note["changes"]) == (19, [])


async def test_a_plain_tip_is_said_to_be_one_and_is_tried_too(daemon, models):
    models.policy.script = lambda prompt: ["legal"] if "Note:" in prompt else None
    async with daemon(**INBOX) as (core, http):
        await teach(core, BILLS)
        note = await comment(http, core, "invoice trouble", "Think twice about an invoice.")
    assert (note["rule"], note["tried"], note["contradicted"]) == (None, 8, 8)
    assert "stays a tip" in note["summary"]


async def test_the_newer_outranks_the_older(daemon):
    async with daemon(**INBOX) as (core, http):
        await teach(core, BILLS)
        first = await comment(http, core, "950 euros?", OVER_500)
        assert await output(core, "invoice of 800 euros is wrong") == "finance"

        await ask(core, "a fine of 700 euros", id="fine")
        await grade(core, "fine", expected="legal")
        assert await output(core, "a fine of 700 euros") == "legal"

        second = await comment(http, core, "1950 euros?", "Over 1000 euros is finance", id="u")
        assert second["replaces"] == [first["id"]]
        assert await output(core, "invoice of 800 euros is wrong") == "billing"

        await add(core, "Over 5000 euros is legal")
        assert [await output(core, f"{n} euros") for n in (2000, 6000)] == ["finance", "legal"]

        await curation.withdraw_feedback(core.agents["a"], core.log, core.reader, "u")
        assert await output(core, "it is 800 euros") == "finance"


async def test_a_rule_is_edited_as_json_and_outlasts_a_restart_a_rename_and_an_export(open_core):
    async with open_core(**INBOX) as core:
        id = await add(core, OVER_500)
        [rule] = (await memories(core, "rule"))[0]["rules"]
        rule["when"][0]["value"] = 50
        await curation.rewrite(core.agents["a"], core.log, core.reader, id, json.dumps(rule))
    renamed = INBOX["agents"]["a"] | {"labels": ["billing", "money"]}
    async with open_core(agents={"a": renamed, "b": renamed}) as core:
        assert await output(core, "60 euros") == "billing"  # its label is gone
        await core.renamer.label("a", "finance", "money")
        assert await output(core, "70 euros") == "money"
        notes = await exchange.export_notes(core.agents["a"])
        await exchange.import_notes(core.agents["b"], core.log, notes)
        assert (await ask(core, "70 euros", "b"))["output"] == "money"


async def test_a_faulty_rule_in_a_comment_stores_nothing(daemon):
    async with daemon(**INBOX) as (core, http):
        await ask(core, "x", id="t")
        body = {"id": "t", "reward": 1, "comment": '{"then": {"kind": "run"}}'}
        reply = await http.post("/v1/agents/a/feedback", json=body)
        assert (reply.status_code, core.reader.task("a", "t").feedback) == (400, None)


async def test_a_meaning_is_judged_and_stays_a_tip_if_its_model_cannot_be_had(daemon, models):
    models.entailment = Mentions()
    async with daemon(**INBOX) as (core, http):
        await comment(http, core, "I will sue", "use legal if they threaten to sue", "legal")
        assert [await output(core, one) for one in ("we sue you", "hello")] == ["legal", "billing"]

        models.entailment.failing = True
        note = await comment(http, core, "x", "use finance if they ask about tax", id="u")
        assert note["rule"] is None
        assert "cannot be downloaded" in note["summary"]
        assert await output(core, "we sue") == "billing"
        assert any("is not applied" in one for one in core.warnings())


@pytest.fixture
def office(tmp_path):
    text, shipping = {"type": "string"}, {"enum": ["slow", "express"]}
    tools = {
        "order": {"item": text, "shipping": shipping},
        "ask_approval": {"item": text},
        "mend": {"item": text},
    }
    listed = [{"name": name, "parameters": {"properties": one}} for name, one in tools.items()]
    (tmp_path / "tools.json").write_text(json.dumps(listed))
    table = {"output": "tool_call", "tools": tmp_path / "tools.json", "check_scope": False}
    return {"agents": {"a": table | {"write": False}}}


async def test_a_default_fills_what_is_missing_or_made_up(open_core, office, models):
    async with open_core(**office) as core:
        await add(core, "Default to express shipping")
        for input, said, shipping in [
            ("get pens", '{"item": "pens"}', "express"),
            ("get ink", '{"item": "ink", "shipping": "slow"}', "express"),
            ("get slow ink", '{"item": "ink", "shipping": "slow"}', "slow"),
        ]:
            models.policy.says = [f"order {said}"]
            assert (await output(core, input))["arguments"]["shipping"] == shipping
        models.policy.says = ['mend {"item": "ink"}']
        assert (await output(core, "fix ink"))["arguments"] == {"item": "ink"}


async def test_another_tool_is_forced_only_in_place_of_the_wrong_one(daemon, office, models):
    def by_grammar(prompt):
        forced = '"order {"' not in models.policy.requests[-1].grammar
        tool = "ask_approval" if forced else "mend" if "broken" in prompt else "order"
        return [f'{tool} {{"item": "pens"}}']

    models.policy.script = by_grammar
    async with daemon(**office) as (core, http):
        right = {"name": "ask_approval", "arguments": {"item": "pens"}}
        await comment(http, core, "get 80 pens", "More than 50 need ask_approval", right)
        tools = [
            (await output(core, one))["name"] for one in ("buy 60 pens", "5 pens", "60 broken pens")
        ]
    assert tools == ["ask_approval", "order", "mend"]


async def test_words_are_held_to_on_the_remembered_route_too(core):
    await teach(core, {"late?": "Ugh, sorry. Cheers"})
    id = await add(core, "Never write 'Ugh'. Sign off with 'Best, Mo'.")
    said = await ask(core, "late?")
    assert (said["output"], said["route"], said["memories"][0]) == (
        "Sorry. Best, Mo",
        "remembered",
        id,
    )
    await edit_memory(core, id, "retire")
    assert await output(core, "late?") == "Ugh, sorry. Cheers"


async def test_a_definition_composes_with_a_new_grouping(daemon, shop, models):
    models.policy.says = ["SELECT item, SUM(amount) FROM stock GROUP BY item"]
    async with daemon(agents={"a": {"output": "sql", "database": shop, "write": False}}) as (
        core,
        http,
    ):
        right = "SELECT SUM(amount) / 12.0 FROM stock WHERE item <> 'bolts'"
        await comment(
            http, core, "What is our volume?", "Volume is in dozens, without bolts", right
        )
        query = await output(core, "volume by item")
        assert await output(core, "sum by item") == models.policy.says[0]
    assert all(part in query for part in ("/ 12.0", "'bolts'", "GROUP BY item"))


@pytest.mark.parametrize("earlier", [[], [("user", "hi"), ("assistant", "hello")]])
@pytest.mark.parametrize("stream", [False, True])
async def test_upstreams_reply_is_held_to_a_rule(daemon, endpoint, earlier, stream):
    streamed = 200, {}, [event("Ugh, it "), event("is late."), event(finish="stop")]
    endpoint.reply = lambda asked: streamed if asked.get("stream") else saying("Ugh, it is late.")
    async with daemon(agents={"a": {}}, upstream=endpoint.table) as (core, http):
        await add(core, "Never write 'Ugh'")
        assert await output(core, "when?") == "It is late."
        messages = [{"role": role, "content": said} for role, said in (*earlier, ("user", "why?"))]
        body = {"model": "a", "messages": messages, "stream": stream}
        reply = await http.post("/v1/chat/completions", json=body)
    assert "late." in reply.text
    assert "Ugh" not in reply.text


@pytest.mark.parametrize("table", ["upstream", "mentor"])
async def test_the_larger_model_writes_the_rule_unless_it_contradicts_the_correction(
    daemon, endpoint, table
):
    def writes(label):
        rule = {
            "when": [{"kind": "words", "any": ["tax"]}],
            "then": {"kind": "choose", "name": label},
        }
        wants_rules = lambda asked: "as rules" in asked["messages"][0]["content"]  # noqa: E731
        return lambda asked: saying(json.dumps([rule]) if wants_rules(asked) else "billing")

    async with daemon(**INBOX, **{table: endpoint.table}) as (core, http):
        endpoint.reply = writes("legal")
        note = await comment(http, core, "my tax", "The revenue office's stuff? You know who.")
        assert (note["rule"], note["problem"]) == (
            None,
            "the larger model wrote no rule: its rules contradict the correction",
        )
        endpoint.reply = writes("finance")
        note = await comment(http, core, "our tax", "The taxman's stuff? You know who.", id="u")
        assert note["rule"] == 'If the input has "tax": choose "finance"'
        assert (await ask(core, "taxes"))["memories"] == [note["id"]]


async def test_an_agent_that_is_kept_local_sends_no_comment(daemon, endpoint):
    agents = {"a": INBOX["agents"]["a"] | {"upstream": False}}
    async with daemon(agents=agents, upstream=endpoint.table, mentor=endpoint.table) as (
        core,
        http,
    ):
        assert (await comment(http, core, "950 euros?", OVER_500))["rule"]
    assert endpoint.heard == []


async def test_a_cycle_trains_on_both_sides_and_on_no_answer_that_is_outranked(daemon, models):
    small = {f"my parcel {name} is late": "billing" for name in "abcdefghijklmnopqrstuvwxyz"}
    async with daemon(**INBOX) as (core, http):
        await teach(core, BILLS | small)
        note = await comment(http, core, "950 euros?", OVER_500)
        await train(core)
        [job], book = models.jobs, core.agents["a"].memory.rules
        for memory in (m for one in job.examples for m in (one.memory, *one.shown)):
            assert (memory.answer.value == "finance") == bool(await book.holding(memory.input))
        invented = [one.memory.answer.value for one in job.examples if one.source]
        assert (invented.count("finance"), invented.count("billing")) == (12, 12)
        [adapter] = core.agents["a"].adapters.all()
        assert note["id"] in adapter.trained.notes
        assert all(core.reader.task("a", id) for id in adapter.trained.tasks)


@pytest.mark.parametrize("keep", [False, True])
async def test_erasing_its_task_names_the_rule_and_may_keep_it(daemon, keep):
    async with daemon(**INBOX) as (core, http):
        said = f"Zebulon is right. {OVER_500}"
        note = await comment(http, core, "Zebulon owes 950 euros", said, subject="z")
        plan = await core.eraser.forget("a", ForgetIn(subject="z"))
        assert plan["agents"]["a"]["rules"] == {note["id"]: note["rule"]}
        with pytest.raises(NotFound, match="m999"):
            await core.eraser.forget("a", ForgetIn(subject="z", keep=["m999"], confirm=True))

        await core.eraser.forget("a", ForgetIn(subject="z", keep=[note["id"]] * keep, confirm=True))
        assert await output(core, "800 euros") == ("finance" if keep else "billing")
        files = [one.read_bytes().lower() for one in core.folder.root.rglob("*") if one.is_file()]
        assert not any(b"zebulon" in one for one in files)


async def test_retention_keeps_a_rule(daemon):
    async with daemon(**INBOX) as (core, http):
        await comment(http, core, "950 euros?", OVER_500)
        await core.eraser.forget_expired(Retention(days=1e-9), confirm=True)
        assert not core.reader.task("a", "t")
        assert await output(core, "800 euros") == "finance"


async def test_a_reply_that_rules_cannot_edit_is_passed_on(daemon, endpoint):
    endpoint.reply = lambda _: saying("It is la", "length")
    async with daemon(agents={"a": {}}, upstream=endpoint.table) as (core, http):
        await add(core, "Never write 'Ugh'")
        body = {"model": "a", "messages": [{"role": "user", "content": "why?"}]}
        reply = await http.post("/v1/chat/completions", json=body)
    assert reply.json()["choices"][0]["finish_reason"] == "length"


async def test_upstream_is_asked_again_for_the_tool_that_a_rule_demands(daemon, endpoint, office):
    def reply(asked):
        forced = asked.get("tool_choice", {"function": {"name": "order"}})["function"]["name"]
        return calling(forced, '{"item": "pens"}')

    endpoint.reply = reply
    then = {"kind": "choose", "name": "ask_approval", "instead_of": "order"}
    listed = json.loads(office["agents"]["a"]["tools"].read_text())
    async with daemon(**office, upstream=endpoint.table) as (core, http):
        await add(core, json.dumps({"when": [{"kind": "words", "any": ["pens"]}], "then": then}))
        body = {"model": "a", "messages": [{"role": "user", "content": "get pens"}]}
        tools = [{"type": "function", "function": one} for one in listed]
        said = (await http.post("/v1/chat/completions", json=body | {"tools": tools})).json()
    assert said["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "ask_approval"


async def test_a_thumbs_down_and_a_further_comment_leave_a_rule_in_force(daemon, models):
    models.policy.says = ["Ugh, late."]
    async with daemon() as (core, http):
        await comment(http, core, "when?", "Never write 'Ugh'", None)
        await comment(http, core, "when?", "Also sign off with 'Best, Mo'", None)
        await ask(core, "why?", id="u")
        await grade(core, "u", reward=0)
        assert await output(core, "why?") == "Late. Best, Mo"


async def test_a_new_limit_replaces_one_rule_of_a_note_and_a_restated_rule_wins(open_core):
    async with open_core(**INBOX) as core:
        await add(core, f"{OVER_500} Anything with 'court' goes to legal.")
        await add(core, "Over 1000 euros is finance")
        assert [await output(core, one) for one in ("800 euros", "court")] == ["billing", "legal"]
        await add(core, "Anything with 'fine' goes to legal")
        assert await output(core, "a fine of 2000 euros") == "legal"
        await add(core, "Over 1000 euros is finance")
        assert await output(core, "a fine of 2000 euros") == "finance"


async def test_a_replaced_rule_is_in_the_trial_and_is_not_revived_by_an_erasure(daemon):
    async with daemon(**INBOX) as (core, http):
        await teach(core, BILLS)
        await add(core, OVER_500)
        note = await comment(http, core, "1950 euros?", "Over 1000 euros is finance")
        assert (note["changed"], note["contradicted"]) == (19, 0)
        await core.eraser.forget("a", ForgetIn(id="t", confirm=True))
        assert await output(core, "800 euros") == "billing"


async def test_undoing_a_rule_that_the_larger_model_wrote_brings_back_the_older(daemon, endpoint):
    limit = {"kind": "number", "op": ">=", "value": 1000, "unit": "money"}
    rule = {"when": [limit], "then": {"kind": "choose", "name": "finance"}}
    endpoint.reply = lambda _: saying(json.dumps([rule]))
    async with daemon(**INBOX, mentor=endpoint.table) as (core, http):
        older = await add(core, OVER_500)
        for _ in range(2):
            note = await comment(http, core, "1950 euros?", "Over 1000 euros is finance")
        assert (note["replaces"], len(endpoint.heard)) == ([older], 1)
        await curation.withdraw_feedback(core.agents["a"], core.log, core.reader, "t")
        assert [one["id"] for one in await memories(core, "rule")] == [older]


async def test_a_comment_that_stays_a_tip_is_shown_only_where_it_bears(daemon, models):
    async with daemon(**INBOX) as (core, http):
        await comment(http, core, "my yearly invoice", "Think twice about yearly billing.", None)
        for input, shown in [
            ("my invoice", False),
            ("billing?", False),
            ("a yearly invoice", True),
        ]:
            await ask(core, input)
            assert ("Think twice" in models.policy.last_prompt) == shown


async def test_an_invented_call_quotes_its_own_number_on_the_near_side(open_core, models, tmp_path):
    count = {"properties": {"count": {"type": "integer"}}}
    tools = [{"name": "order", "parameters": count}, {"name": "ask_approval"}]
    (path := tmp_path / "tools.json").write_text(json.dumps(tools))
    async with open_core(agents={"a": {"output": "tool_call", "tools": path}}) as core:
        calls = {f"get {n} pens": {"name": "order", "arguments": {"count": n}} for n in range(40)}
        await teach(core, calls)
        await add(core, "More than 50 pens need ask_approval")
        await train(core)
    invented = [one.memory for one in models.jobs[0].examples if one.source]
    near = [one for one in invented if one.answer.value["name"] == "order"]
    assert len(near) == len(invented) / 2 == 12
    assert all(one.input == f"get {one.answer.value['arguments']['count']} pens" for one in near)
