from dataclasses import replace

import pytest

from habitd.daemon.agent.payloads import ForgetIn, TaskIn
from habitd.daemon.config.job import TrainingJob
from habitd.daemon.learning.open_tasks import named_by
from habitd.daemon.memory.recall import Recall
from habitd.store.events import ChatContext
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from habitd.store.outputs import Text
from tests.support.driving import ask, edit_memory, grade, teach, train

EVERY = ["comments", "rewards", "unanswered"]
AGENTS = {"a": {"output": "label", "labels": ["billing", "sales", "returns"], "encoder": False}}
INPUTS = [f"question {n}?" for n in range(100, 200)]
FREE = [text for text in INPUTS if split_hash(text) >= HELD_OUT_SHARE]
HELD_OUT = [text for text in INPUTS if text not in FREE]


@pytest.fixture
def opened(open_core, models):
    models.policy.says, models.teaches = ["returns"], "billing"
    return lambda train, **sections: open_core(agents=AGENTS, train=train, **sections)


async def live(core, inputs):
    """60 examples; then a task with no feedback, a wrong one, a commented one and a right one."""
    await teach(core, {f"question {n}?": "billing" for n in range(60)})
    ids = [(await ask(core, text))["id"] for text in inputs[:4]]
    await grade(core, ids[1], reward=0)
    await grade(core, ids[2], reward=0, comment="No, that is sales.")
    await grade(core, ids[3], reward=1)
    return ids


async def test_the_teacher_gets_what_is_known_of_each_task_without_an_answer(opened, models):
    async with opened({"distill_from": EVERY}) as core:
        await live(core, FREE)
        await ask(core, FREE[0])
        await train(core)
    [job] = models.jobs
    commented, wrong, bare = job.open_tasks
    assert [one.input for one in job.open_tasks] == FREE[2::-1]
    assert [one.source for one in job.open_tasks] == EVERY
    assert (wrong.rejected, bare.rejected) == ((Text("returns"),), ())
    assert [note.noted.text for note in commented.notes] == ["No, that is sales."]
    assert (commented.choice, bare.choice, bare.biases[0][0]) == ("sales", None, "billing")
    assert bare.hints and bare.nearest in {one.memory.task for one in job.examples}
    sent = TrainingJob.model_validate_json(job.model_dump_json(by_alias=True))
    assert sent.open_tasks == job.open_tasks


async def test_a_comment_that_names_no_choice_is_for_the_teacher_to_read(opened, models):
    async with opened({}) as core:
        ids = await live(core, FREE)
        await grade(core, ids[2], comment="That is not sales.")
        await train(core)
    [task] = models.jobs[0].open_tasks
    assert (task.choice, task.notes[0].noted.text) == (None, "That is not sales.")
    assert task.hints and task.biases[0][0] == "billing"


async def test_nothing_that_is_held_out_reaches_the_teacher(opened, models):
    async with opened({"distill_from": EVERY}) as core:
        await live(core, HELD_OUT)
        for text in FREE[:10]:
            await ask(core, text)
        await train(core)
    tasks = models.jobs[0].open_tasks
    assert {one.input for one in tasks} == set(FREE[:10])
    assert all(hint.draw >= HELD_OUT_SHARE for one in tasks for hint in one.hints)
    assert not any(one.notes or "sales" in one.biases[0] for one in tasks)


@pytest.mark.parametrize("place", range(3))
async def test_erasing_such_a_task_erases_the_adapter(opened, place):
    async with opened({"distill_from": EVERY}) as core:
        ids = await live(core, FREE)
        await train(core)
        gone = await core.eraser.forget("a", ForgetIn(confirm=True, id=ids[place]))
    assert gone["agents"]["a"]["adapters"] == ["v1"]


@pytest.mark.parametrize(
    ("keys", "retention", "sources"),
    [
        ({}, {}, ["comments"]),
        ({"distill_from": ["rewards"]}, {}, ["rewards"]),
        ({"distill_from": EVERY, "distill_share": 0}, {}, []),
        ({"distill_from": EVERY}, {"days": 30, "keep_graded": True}, EVERY[:2]),
    ],
)
async def test_the_config_picks_the_sources(opened, models, keys, retention, sources):
    async with opened(keys, retention=retention) as core:
        await live(core, FREE)
        await train(core)
    assert [one.source for one in models.jobs[0].open_tasks] == sources


async def test_a_retired_comment_and_a_turn_of_a_chat_teach_nothing(opened, models):
    async with opened({"distill_from": ["comments", "unanswered"]}) as core:
        ids, agent = await live(core, FREE), core.agents["a"]
        await agent.memory.current()
        await edit_memory(core, agent.memory.catalogue.comment_on(ids[2]).id, "retire")
        chat = ChatContext(earlier=(("hello", "sales"),))
        await core.intake.task(agent, TaskIn(id="turn", input=FREE[9]), chat=chat).durable
        await core.workers.finished("a", "turn")
        await train(core)
    assert [one.task for one in models.jobs[0].open_tasks] == ids[:1]


async def test_a_new_comment_is_something_new_to_train_on(opened, models):
    async with opened({"passes": 1}) as core:
        await live(core, FREE)
        await train(core)
        assert "nothing new" in (await train(core)).reason
        await grade(core, (await ask(core, FREE[5]))["id"], comment="That is sales.")
        await train(core)
    assert [one.input for one in models.jobs[1].open_tasks if one.fresh] == [FREE[5]]


@pytest.mark.parametrize(
    ("comment", "named"),
    [
        ("No, that is sales.", {"sales"}),
        ("Not card, it's sales", {"sales"}),
        ("this isn't sales but card arrival", {"card_arrival"}),
        ("That is not sales", set()),
        ("Wrong again!", set()),
    ],
)
def test_what_a_comment_asks_for(comment, named):
    recall = replace(Recall.of_nothing(""), known={"sales", "card", "card_arrival"})
    assert named_by(comment, recall) == named
