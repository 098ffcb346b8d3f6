import asyncio

import pytest

from habitd.daemon.agent.payloads import TaskIn
from habitd.daemon.tasks.intake import RECOUNT_SECONDS
from habitd.store.errors import Busy, Conflict
from tests.support.driving import ask, grade, teach


async def test_the_same_id_is_one_task_even_before_it_is_committed(core, models):
    results = await asyncio.gather(*(ask(core, "hello", id="1") for _ in range(3)))
    models.policy.says = ["something else"]
    assert results == [await ask(core, "hello", id="1")] * 3
    assert len(models.policy.requests) == 1


async def test_the_same_id_with_another_body_is_refused(core):
    await ask(core, "hello", id="1")
    with pytest.raises(Conflict, match="another body"):
        await ask(core, "goodbye", id="1")


async def test_feedback_may_follow_its_task_at_once(core):
    core.intake.task(core.agents["a"], TaskIn(id="1", input="hello"))
    await grade(core, "1", expected="hi")
    assert (await ask(core, "hello"))["output"] == "hi"


async def test_resent_feedback_is_logged_once(core):
    await ask(core, "hello", id="1")
    before = core.log.head.seq
    await asyncio.gather(grade(core, "1", reward=1), grade(core, "1", reward=1))
    await grade(core, "1", reward=1)
    assert core.log.head.seq == before + 1


async def test_importing_twice_adds_nothing_and_a_bad_row_spoils_no_other(core):
    rows = {"one": "1", "two": 2, "three": "3"}
    first, second = await teach(core, rows), await teach(core, rows)
    assert (first.imported, first.duplicates, list(first.errors)) == (2, 0, [1])
    assert (second.imported, second.duplicates) == (0, 2)


async def served(core):
    return (await ask(core, "q"))["output"]


async def test_files_can_replace_each_others_rows_again_and_again(core):
    for answer in "ABABA":
        assert (await teach(core, {"q": answer})).imported == 1
        assert (await teach(core, {"q": answer})).duplicates == 1
        result = await ask(core, "q")
        assert result["output"] == answer
    await grade(core, result["id"], reward=1)
    for answer in "CA":
        await teach(core, {"q": answer})
    assert await served(core) == "A"


@pytest.mark.parametrize("files", [["ABA"], ["A", "BA"], ["AB", "BA"], ["BA", "BA"]])
async def test_the_last_row_of_a_file_wins(core, files):
    for file in files:
        await core.intake.examples(core.agents["a"], [{"input": "q", "expected": a} for a in file])
    assert await served(core) == "A"


@pytest.mark.parametrize("files", ["A", "ABA"])
@pytest.mark.parametrize("on_the_example", [False, True])
@pytest.mark.parametrize(
    ("feedback", "then"), [({"expected": "C"}, "C"), ({"reward": 0}, "no idea")]
)
async def test_importing_again_undoes_no_feedback(core, files, on_the_example, feedback, then):
    for answer in files:
        await teach(core, {"q": answer})
    example = core.reader.graded_before("a", None, 1)[0].id
    await grade(core, example if on_the_example else (await ask(core, "q"))["id"], **feedback)
    assert (await teach(core, {"q": "A"})).duplicates == 1
    assert await served(core) == then


async def test_an_old_file_does_not_replace_a_row_that_the_owner_has_confirmed(core):
    for answer in "AB":
        await teach(core, {"q": answer})
    await grade(core, (await ask(core, "q"))["id"], reward=1)
    assert (await teach(core, {"q": "A"})).duplicates == 1
    assert await served(core) == "B"


async def test_a_correction_can_go_back_to_an_earlier_answer(core):
    for id in "12":
        await ask(core, "hello", id=id)
    for id, answer in [("1", "hi"), ("2", "hey"), ("1", "hi")]:
        await grade(core, id, expected=answer)
    assert (await ask(core, "hello"))["output"] == "hi"


async def test_a_full_queue_refuses_new_tasks_until_it_has_room(open_core):
    async with open_core(limits={"queue": 3}) as core:

        def send(id):
            return core.intake.task(core.agents["a"], TaskIn(id=str(id), input="hello"))

        async with core.workers.paused(core.agents):
            await send(0).durable
            await asyncio.gather(send(1).durable, send(2).durable)
            with pytest.raises(Busy, match=r"limits\.queue"):
                send(3)
            assert send(2).repeated
        await core.workers.finished("a", "2")
        await asyncio.sleep(RECOUNT_SECONDS)
        assert not send(3).repeated
