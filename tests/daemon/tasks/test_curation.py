"""Undoing a grade."""

import pytest

from habitd.daemon.tasks import curation
from habitd.store.errors import NotFound
from habitd.store.events import Credited
from habitd.store.verify import verify
from tests.support.driving import add, ask, grade, memories, review, teach


async def undo(core, id):
    await curation.withdraw_feedback(core.agents["a"], core.log, core.reader, id)


async def graded(core, text, **feedback):
    await grade(core, id := (await ask(core, text))["id"], **feedback)
    return id


async def texts(core):
    return [entry["text"] for entry in await memories(core)]


@pytest.mark.parametrize("feedback", [{"reward": 1}, {"reward": 0}, {"expected": "ten"}])
async def test_the_task_is_ungraded_and_can_be_graded_again(core, models, feedback):
    id = await graded(core, "how many", **feedback)
    await ask(core, "how many")
    await undo(core, id)
    task = core.reader.task("a", id)
    assert (task.feedback, task.reward, task.expected, task.graded_seq) == (None,) * 4
    assert core.reader.counts("a").graded == len(await core.agents["a"].memory.current()) == 0
    models.policy.says = ["no idea", "second best"]
    again = await ask(core, "how many")
    assert (again["output"], again["memories"]) == ("no idea", [])
    await grade(core, id, **feedback)
    assert core.reader.counts("a").graded == 1


@pytest.mark.parametrize("projected", [False, True])
async def test_the_earlier_verdict_holds_again_for_good(open_core, models, projected):
    async def check(core):
        assert (await ask(core, "where is the key"))["output"] == "shed"
        await ask(core, "where is the key now")
        assert "shed" in models.policy.last_prompt
        assert "garage" not in models.policy.last_prompt

    async with open_core() as core:
        await graded(core, "where is the key", expected="shed")
        id = await graded(core, "where is the key", expected="garage")
        await core.projection.catch_up()
    async with open_core() as core:
        await undo(core, id)
        await check(core)
        if projected:
            await core.projection.catch_up()
    async with open_core() as core:
        await check(core)
        await core.rebuild()
        await check(core)
    assert verify(core.folder).problems == []


async def test_an_example_gets_its_own_answer_back(core):
    await teach(core, {"where is the key": "shed"})
    [entry] = await memories(core)
    await grade(core, entry["task"], reward=0, expected="garage")
    await undo(core, entry["task"])
    assert (await ask(core, "where is the key"))["output"] == "shed"


async def test_its_comment_goes_and_what_that_retired_comes_back(core):
    await add(core, "I like tea")
    id = await graded(core, "what do I drink", reward=0, comment="I hate tea")
    assert await texts(core) == ["I hate tea"]
    await undo(core, id)
    assert await texts(core) == ["I like tea"]


async def test_a_comment_that_was_itself_overruled_brings_nothing_back(core):
    await add(core, "The spare key is in the shed")
    id = await graded(core, "hello", comment="The spare key is in the garage")
    await add(core, "The spare key is in the attic")
    await undo(core, id)
    assert await texts(core) == ["The spare key is in the attic"]


async def test_its_credit_goes_even_if_the_review_ends_later(core):
    tip, memory = await add(core, "be brief"), core.agents["a"].memory
    id = await graded(core, "hello", reward=1)
    await review(core)
    await memory.current()
    assert memory.value_of(tip).rewards == [1]
    await undo(core, id)
    late = {"checker": "reward", "adapter": None, "draw": 0.5, "picked": (tip,), "chances": {}}
    await core.log.append(Credited(agent="a", id=id, reward=1, **late))
    await memory.current()
    assert memory.value_of(tip).rewards == []


async def test_its_learnt_tool_goes(open_core, models, shop):
    models.policy.says = ["SELECT 1"]
    async with open_core(agents={"a": {"output": "sql", "database": shop}}) as core:
        query = "SELECT amount FROM stock WHERE item = 'bolts'"
        id = await graded(core, "how many bolts", expected=query)
        await review(core)
        assert len(await memories(core, "tool")) == 1
        await undo(core, id)
        assert await memories(core) == []
        assert (await ask(core, "how many nuts"))["output"] == "SELECT 1"


async def test_twice_logs_once_and_an_unknown_task_is_named(core):
    await undo(core, id := await graded(core, "hello", reward=1))
    changed = core.reader.task("a", id).changed_seq
    await undo(core, id)
    assert core.reader.task("a", id).changed_seq == changed
    with pytest.raises(NotFound, match="nope"):
        await undo(core, "nope")
