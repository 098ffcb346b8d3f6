"""Agents that query their database before they answer."""

import pytest

from habitd.daemon.tools.executor import Refused
from habitd.daemon.tools.sqlite import SqliteToolbox
from habitd.store.records import Call
from tests.support.driving import ask, teach

RIGHT, EMPTY, BROKEN = (
    f"SELECT {x}" for x in ("amount FROM stock", "1 WHERE 0", "nope FROM stock")
)
COUNT = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


@pytest.fixture
async def clerk(open_core, shop):
    async with open_core(agents={"a": {"output": "sql", "database": shop, "max_steps": 3}}) as core:
        yield core


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("DELETE FROM stock", "not authorized"),
        ("ATTACH ':memory:' AS m", "not authorized"),
        ("SELECT 1; DROP TABLE stock", "one statement"),
        ("SELECT '\0'", "null character"),
        (COUNT.format("max(i)"), "limit of 0.1 seconds"),
    ],
)
async def test_it_only_reads_and_not_for_long(shop, monkeypatch, query, cause):
    monkeypatch.setattr("habitd.daemon.outputs.sql.SECONDS", 0.1)
    with pytest.raises(Refused, match=cause):
        await SqliteToolbox(shop).call(Call(tool="query", arguments={"sql": query}))


async def test_a_long_result_says_that_there_is_more(shop):
    result = await SqliteToolbox(shop).call(
        Call(tool="query", arguments={"sql": COUNT.format("i")})
    )
    assert result.splitlines() == ["i", *map(str, range(1, 21)), "(and more rows)"]


async def test_an_error_is_read_and_the_query_written_again(clerk, models):
    models.policy.script = lambda prompt: [RIGHT if "no such column: nope" in prompt else BROKEN]
    assert (await ask(clerk, "amounts", id="1"))["output"] == RIGHT
    assert [step.failed for step in clerk.reader.task("a", "1").steps] == [True, False]


async def test_no_rows_may_stand_unless_similar_tasks_all_have_some(clerk, models):
    models.policy.says = [EMPTY, RIGHT.lower()]
    assert (await ask(clerk, "the amounts"))["output"] == EMPTY
    await teach(clerk, {"all amounts": RIGHT})
    assert (await ask(clerk, "the amounts"))["output"] == RIGHT.lower()


async def test_a_sound_query_outlasts_broken_retries_and_a_broken_one_is_no_answer(clerk, models):
    models.policy.script = lambda prompt: [BROKEN if "failed" in prompt else EMPTY]
    assert (await ask(clerk, "amounts"))["output"] == EMPTY
    models.policy.script = lambda _: [BROKEN]
    assert (await ask(clerk, "amounts"))["output"] is None


async def test_a_text_agent_answers_from_its_database(open_core, models, shop):
    query = 'CALL query {"sql": "SELECT sum(amount) FROM stock"}'
    models.policy.script = lambda prompt: ["434 pieces" if "\n434" in prompt else query]
    async with open_core(agents={"a": {"database": shop, "max_steps": 2}}) as core:
        assert (await ask(core, "how much is there"))["output"] == "434 pieces"
    assert "stock(item, amount)" in models.policy.last_prompt


async def test_a_task_that_leaves_no_room_for_a_retry_keeps_its_sound_query(clerk, models):
    models.policy.says = [EMPTY]
    assert (await ask(clerk, "amounts " * 100))["output"] == EMPTY
