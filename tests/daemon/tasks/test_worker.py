import asyncio

import pytest

from habitd.daemon.agent.payloads import ARMS, TaskIn
from habitd.daemon.evaluation import arms
from habitd.store.crashes import MOST_CRASHES
from habitd.store.errors import HabitError, Unavailable
from habitd.store.outputs import Text
from tests.support.driving import ask, eventually, grade, teach


async def test_a_correction_counts_at_once_and_after_a_restart(open_core):
    async with open_core() as core:
        first = await ask(core, "what do I drink")
        assert first["output"] == "no idea"
        await grade(core, first["id"], expected="tea")
        assert (await ask(core, "what do I drink"))["output"] == "tea"
    async with open_core() as core:
        assert (await ask(core, "what do  I drink "))["output"] == "tea"


async def test_a_similar_task_is_shown_the_memory_and_names_it(core, models):
    await teach(core, {"what do I drink": "tea", "where is the car": "outside"})
    result = await ask(core, "what do I drink at night")
    assert "assistant:tea</s><s>user:what do I drink at night" in models.policy.last_prompt
    assert result["memories"] == ["m1", "m2"]
    best = max(models.policy.requests[-1].biases, key=lambda bias: bias.bonus)
    assert bytes(best.opening[:-1]) == b"tea"


async def test_silence_teaches_nothing(core):
    await ask(core, "what do I drink")
    assert (await ask(core, "what do I drink"))["memories"] == []


async def test_only_the_correction_is_left_of_an_approved_answer(core, models):
    first = await ask(core, "what do I drink")
    await grade(core, first["id"], reward=1)
    await ask(core, "what do I eat")
    assert "no idea" in models.policy.last_prompt
    await grade(core, first["id"], expected="tea")
    await ask(core, "what do I eat")
    assert "tea" in models.policy.last_prompt
    assert "no idea" not in models.policy.last_prompt


async def test_the_newer_of_two_answers_to_one_input_is_the_one_memory(core):
    await teach(core, {"tea?": "I like it"})
    await teach(core, {"tea?": "I hate it"})
    memory = core.agents["a"].memory
    [recalled] = (await memory.current()).recall("tea", await memory.embed("tea")).neighbours
    assert recalled.answer == Text("I hate it")


async def test_a_rejected_answer_is_not_given_again(core, models):
    models.policy.says = ["coffee", "tea"]
    await grade(core, (await ask(core, "what do I drink"))["id"], reward=0)
    second = await ask(core, "what do I drink")
    assert second["output"] == "tea"
    await grade(core, second["id"], reward=0)
    third = await ask(core, "what do I drink")
    assert third["output"] is None
    assert "rejected" in third["error"]


async def test_rejecting_a_remembered_answer_ends_the_memory(core):
    await teach(core, {"what do I drink": "tea"})
    await grade(core, (await ask(core, "what do I drink"))["id"], reward=0)
    assert (await ask(core, "what do I drink"))["output"] == "no idea"


async def test_nothing_crosses_between_agents(core, models):
    await teach(core, {"the secret": "swordfish"}, agent="a1")
    assert (await ask(core, "the secret"))["output"] == "no idea"
    assert "swordfish" not in models.policy.last_prompt


@pytest.mark.parametrize(("says", "cause"), [("", "non-empty"), ("x" * 300, "max_output_tokens")])
async def test_a_bad_reply_shows_and_can_be_corrected(core, models, says, cause):
    models.policy.says = [says]
    failed = await ask(core, "hello")
    assert failed["output"] is None
    assert cause in failed["error"]
    await grade(core, failed["id"], expected="hi")
    assert (await ask(core, "hello"))["output"] == "hi"


@pytest.mark.parametrize("fault", [HabitError, OverflowError])
async def test_a_task_that_kills_the_model_does_not_block_the_next(core, models, fault):
    async def crash():
        models.policy.before_answering = None
        raise fault("the model's process crashed, twice")

    models.policy.before_answering = crash
    poisoned, sound = await asyncio.gather(ask(core, "one"), ask(core, "two"))
    assert "crashed" in poisoned["error"]
    assert sound["output"] == "no idea"


async def test_an_outage_is_reported_and_is_not_the_tasks_result(core, models):
    async def fail():
        raise Unavailable("the model's process did not start")

    models.policy.before_answering = fail
    with pytest.raises(Unavailable, match="Task 1 is stored"):
        await ask(core, "hello", id="1")
    assert core.outages()
    models.policy.before_answering = None
    await eventually(lambda: not core.outages())
    assert (await ask(core, "hello", id="1"))["output"] == "no idea"


async def test_a_task_that_was_waiting_at_a_stop_is_answered_after_it(open_core, models):
    models.policy.before_answering = asyncio.Event().wait
    async with open_core() as core:
        await core.intake.task(core.agents["a"], TaskIn(id="1", input="hello")).durable
        await eventually(lambda: models.policy.requests)
    models.policy.before_answering = None
    async with open_core(agents={"other": {}}) as core:
        await ask(core, "hello", agent="other")
    async with open_core() as core:
        assert (await core.workers.finished("a", "1")).episode.output == Text("no idea")


async def test_a_memory_of_a_label_that_is_gone_is_not_used(open_core, models):
    async with open_core(agents={"a": {"output": "label", "labels": ["old", "new"]}}) as core:
        await teach(core, {"hello": "old"})
    models.policy.says = ["new"]
    async with open_core(agents={"a": {"output": "label", "labels": ["new"]}}) as core:
        assert (await ask(core, "hello"))["output"] == "new"


async def test_the_arms_differ_in_memory_and_log_nothing(core, models):
    await teach(core, {"what do I drink": "tea"})
    row, events, saw = ("what do I sip", Text("tea")), core.log.head.seq, {}
    for arm in ARMS:
        models.policy.requests.clear()
        [score] = await arms.score(core.agents["a"], core.runtime.policy, arm, [row])
        assert score.correct == (arm == "neighbour")
        saw[arm] = "tea" in models.policy.last_prompt if models.policy.requests else None
    assert saw == {
        "base": False,
        "neighbour": None,
        "memory": True,
        "adapter": False,
        "served": True,
    }
    assert core.log.head.seq == events


async def test_background_work_waits_while_the_model_decodes(core, models):
    release = asyncio.Event()
    models.policy.before_answering = release.wait
    live = asyncio.create_task(ask(core, "live"))
    await eventually(lambda: models.policy.requests)
    released = asyncio.create_task(core.runtime.pauser.resumed())
    await asyncio.sleep(0.05)
    assert not released.done()
    release.set()
    await asyncio.gather(live, released)


async def test_a_queue_goes_to_the_model_together_and_is_answered_in_order(core, models):
    everyone = asyncio.Barrier(3)
    models.policy.before_answering = everyone.wait
    await asyncio.gather(*(ask(core, "hello", id=id) for id in "xyz"))
    assert [task.id for task in core.reader.changed_since(0, 9)] == list("xyz")


async def test_a_task_that_was_given_up_is_a_problem_until_the_next_answer(open_core):
    async with open_core() as core:
        attempts = core.guard._folder / f"task-{core.log.head.seq + 1}"
    attempts.write_text("." * MOST_CRASHES)
    async with open_core() as core:
        assert [(await ask(core, "hello"))["error"]] == [*core.guard.problems.values()]
        assert "error" not in await ask(core, "hello again")
        assert not core.guard.problems
