import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from habitd.daemon.background import running
from habitd.daemon.learning.practice.drafts import jaccard
from habitd.store.errors import HabitError
from habitd.store.events import Invented, Invention
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from habitd.store.verify import verify
from tests.support.driving import (
    add,
    ask,
    edit_memory,
    eventually,
    grade,
    invented,
    practise,
    teach,
)

MOST = "SELECT item FROM stock WHERE amount = (SELECT MAX(amount) FROM stock)"
OWNERS, OPPOSITE = "name the part we have the most of", "name the part we have the least of"


@pytest.fixture
def open_sql(open_core, shop):
    def open_sql(**keys):
        return open_core(agents={"a": {"output": "sql", "database": shop, **keys}})

    return open_sql


async def recall(core, input):
    agent = core.agents["a"]
    return await agent.recall(input, await agent.in_service())


async def test_it_invents_from_the_schema_and_from_the_owners_words(open_sql, shop):
    before = shop.read_bytes()
    async with open_sql() as core:
        await teach(core, {OWNERS: MOST})
        report = (await practise(core)).tasks
        tasks = await invented(core)
        assert report.invented == len(tasks) == (await core.status())["agents"]["a"]["invented"]
        assert (tasks[OPPOSITE]["answer"], tasks[OPPOSITE]["invented"]) == (
            MOST.replace("MAX", "MIN"),
            "varied",
        )
        assert (
            tasks["what is the total amount of all stocks"]["answer"]
            == "SELECT SUM(amount) FROM stock"
        )
        assert core.reader.counts("a").graded == core.reader.cycles.backlog("a").graded == 1
        assert not any(core.folder.sandboxes.iterdir())
    with closing(sqlite3.connect(shop)) as db:
        assert all(db.execute(task["answer"]).fetchall() for task in tasks.values())
    assert shop.read_bytes() == before
    assert verify(core.folder).problems == []


async def test_an_invented_task_never_validates_and_is_never_served_unread(open_sql, models):
    async with open_sql() as core:
        verdict = (await practise(core, train=True)).cycle
        tasks = await invented(core)
        assert any(split_hash(text) < HELD_OUT_SHARE for text in tasks)
        assert (await core.agents["a"].memory.current()).held_out() == []
        assert "none is held out" in verdict.reason
        models.policy.says = ["SELECT 7"]
        assert (await ask(core, min(tasks)))["output"] == "SELECT 7"
        assert tasks[min(tasks)]["answer"] in models.policy.last_prompt


async def test_nothing_derives_from_a_held_out_task(open_sql):
    wordings = (f"name part {n} that we have the most of" for n in range(99))
    async with open_sql() as core:
        await teach(
            core, {next(text for text in wordings if split_hash(text) < HELD_OUT_SHARE): MOST}
        )
        await practise(core)
        assert not any("that we have" in text for text in await invented(core))


async def test_what_rests_on_a_corrected_answer_falls_with_it(open_sql):
    async with open_sql() as core:
        await teach(core, {OWNERS: MOST})
        await practise(core)
        recalled = await recall(core, OPPOSITE)
        assert recalled.neighbours[0].input == OPPOSITE
        await teach(core, {OWNERS: "SELECT item FROM stock LIMIT 1"})
        recalled = await recall(core, OPPOSITE)
        assert OPPOSITE not in {*await invented(core), *(m.input for m in recalled.neighbours)}
        assert recalled.lesson.memory is None


async def test_it_falls_too_if_it_rests_on_what_rests_on_a_corrected_answer(open_sql):
    async with open_sql() as core:
        await teach(core, {"What part has the most?": MOST})
        parent = (await recall(core, "What part has the most?")).lesson.memory
        for text in ("child", "grandchild"):
            made = Invention(world="main", way="varied", sources={parent.task: parent.fingerprint})
            await core.log.append(
                Invented(agent="a", id=text, input=text, expected=MOST, invention=made)
            )
            parent = (await recall(core, text)).lesson.memory
        await teach(core, {"What part has the most?": "SELECT 1"})
        assert len((await recall(core, "grandchild")).neighbours) == 1


async def test_training_shows_no_task_its_own_offspring_and_no_template_the_owners_notes(
    open_sql, models
):
    async with open_sql() as core:
        await teach(core, {OWNERS: MOST} | {f"question {n}": "SELECT 1" for n in range(20)})
        await add(core, "Leave out the nuts.")
        await practise(core, train=True)
    examples = {example.memory.input: example for example in models.jobs[0].examples}
    assert OPPOSITE not in [memory.input for memory in examples[OWNERS].shown]
    assert all(bool(one.notes) != bool(one.memory.invention) for one in examples.values())


async def test_it_neither_speaks_over_feedback_nor_brings_back_what_was_retired(open_sql, models):
    async with open_sql() as core:
        models.policy.says = ["SELECT 7"]
        await grade(core, (await ask(core, "List the stocks!"))["id"], reward=0)
        await practise(core)
        tasks = await invented(core)
        assert "list the stocks" not in tasks
        await edit_memory(core, tasks.pop("how many stocks are there")["id"], "retire")
        assert (await practise(core)).tasks.invented == 0
        assert (await invented(core)).keys() == tasks.keys()


async def test_the_owner_sets_the_number_and_the_style(open_sql, models):
    def shout(prompt):
        plain = prompt.rpartition("user:")[2].partition("</s>")[0]
        return "no value is left" if "amount of" in plain and "all" not in plain else f"yo, {plain}"

    models.policy.decides["advise"] = shout
    async with open_sql(practice={"style": "like a teenager"}) as core:
        await practise(core)
        texts = await invented(core)
        assert "yo, list the stocks" in texts and "no value is left" not in texts
        assert "Style: like a teenager" in models.policy.decisions[0]
        assert (await practise(core)).tasks.invented == 0


@pytest.mark.parametrize("difficulty", [1, 3])
async def test_difficulty_bounds_a_solution_and_each_step_of_it_is_needed(open_core, difficulty):
    practice = {"environment": "home", "difficulty": difficulty, "tasks": 40}
    async with open_core(agents={"a": {"max_steps": 5, "practice": practice}}) as core:
        await practise(core)
        tasks = [core.reader.task("a", one["task"]) for one in (await invented(core)).values()]
    assert (len(tasks), max(len(task.steps) for task in tasks)) == (40, difficulty)
    for task in tasks:
        changed = [s.call.arguments["name"] for s in task.steps if s.call.tool != "HassGetState"]
        assert len(changed) == len(set(changed))


async def test_a_tool_caller_varies_its_examples_and_tries_its_other_tools(open_core, tmp_path):
    text = {"type": "string"}
    tools = [
        {"name": "dim", "parameters": {"properties": {"room": text}}},
        {"name": "open_blind", "parameters": {"properties": {"room": text}, "required": ["room"]}},
    ]
    (listing := tmp_path / "tools.json").write_text(json.dumps(tools))
    rooms = ("den", "attic", "hall", "loft", "cellar", "shed")
    said = {f"darken {room} {'!' * n} way{n}": room for n, room in enumerate(rooms)}
    async with open_core(agents={"a": {"output": "tool_call", "tools": listing}}) as core:
        await teach(core, {t: {"name": "dim", "arguments": {"room": r}} for t, r in said.items()})
        assert (await practise(core)).tasks.ways.keys() == {"varied", "explored"}
        tasks = await invented(core)
    assert {task["answer"]["name"] for task in tasks.values()} == {"dim", "open_blind"}
    assert all(task["answer"]["arguments"].get("room", "") in t for t, task in tasks.items())


async def test_of_an_mcp_server_only_the_safe_tools_are_ever_called(open_core, tmp_path):
    orders, script = tmp_path / "orders", Path(__file__).parents[3] / "support" / "mcp_shop.py"
    box = {"command": [sys.executable, str(script), str(orders)], "safe": ["stock", "items"]}
    agents = {"a": {"execute": ["shop"], "max_steps": 2}}
    async with open_core(agents=agents, toolboxes={"shop": box}) as core:
        await practise(core)
        assert (await invented(core))["stock for item bolts"]["answer"] == "417"
    assert not orders.exists()


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ({"output": "label"}, "cannot practise"),
        ({"output": "sql"}, "nowhere to practise"),
        ({"output": "sql", "practice": {"environment": "sqlit"}}, 'did you mean "sqlite"'),
        ({"output": "sql", "practice": {"environment": "home"}}, "none of the tools of home"),
        (
            {"max_steps": 2, "practice": {"environment": "home", "options": {"light": []}}},
            "`lights`",
        ),
        ({"max_steps": 2, "practice": {"environment": "textworld"}}, "games: Field required"),
    ],
)
async def test_what_cannot_practise_is_told_why(open_core, agent, cause):
    with pytest.raises(HabitError, match=cause):
        async with open_core(agents={"a": agent}) as core:
            await practise(core)


async def test_an_idle_daemon_practises_only_where_the_owner_said_so(open_core, shop):
    sql, now = {"output": "sql", "database": shop}, [10**9]

    def hurried():
        now[0] += 100
        return now[0]

    async with open_core(agents={"a": sql, "a1": sql | {"practice": {}}}) as core:
        async with running(core.scheduler.schedule(0.001, hurried)):
            await eventually(lambda: (run := core.scheduler.states.get("a1")) and run.result)
        assert (core.reader.invented("a"), core.reader.invented("a1") > 0) == (0, True)


def test_word_sets_are_compared():
    assert jaccard("Turn on the desk lamp", "turn the lamp on") == 0.8
