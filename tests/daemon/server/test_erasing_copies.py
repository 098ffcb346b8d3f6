"""Whatever was copied from an erased task goes with it, and nothing else does."""

import random
import re

import pytest

from habitd.daemon.agent.payloads import ForgetIn, TaskIn
from habitd.store.events import ChatContext
from habitd.store.records import Call, Step
from habitd.store.verify import verify
from tests.support.driving import ask, grade, review


def holders(core, text):
    files = (path for path in core.folder.root.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


async def forget(core, **what):
    return (await core.eraser.forget(None, ForgetIn(confirm=True, **what)))["agents"]


async def chat(core, id, text, agent="a", **context):
    task = TaskIn(id=id, input=text)
    await core.intake.task(core.agents[agent], task, chat=ChatContext(**context)).durable
    return str((await core.workers.finished(agent, id)).episode.output)


@pytest.mark.parametrize("answer", ["it is zanzibar", "密码是四八二一", "it is not"])
async def test_a_remembered_answer_goes_and_so_does_its_copy(core, models, answer):
    models.policy.says = [answer]
    for id, subject in [("1", "s"), ("2", None), ("3", None)]:
        await ask(core, "what is my pin", id=id, subject=subject)
        await grade(core, id, reward=1)
    assert (await forget(core, subject="s"))["a"]["answers"] == ["2", "3"]
    assert holders(core, answer) == verify(core.folder).problems == []


async def test_the_cached_system_prompts_go(core):
    core.folder.prefixes.mkdir()
    (core.folder.prefixes / "state").write_text("zanzibar")
    await core.eraser.forget(None, ForgetIn(id=(await ask(core, "hello"))["id"], confirm=True))
    assert not core.folder.prefixes.exists()


async def test_later_turns_go_but_not_another_chat_that_began_alike(core, models):
    await chat(core, "hello", "hello")
    await chat(core, "other", "hello")
    models.policy.says = ["try zanzibar"]
    await chat(core, "secret", "where to hide")
    models.policy.says = ["fine"]
    await chat(core, "kept", "bye", earlier=[("hello", "no idea")])
    await chat(core, "next", "why", earlier=[("where to hide", "try zanzibar")])
    await chat(core, "moved", "why", "a1", earlier=[("where to hide", "try zanzibar")])
    step = Step(call=Call(tool="go", arguments={"to": "zanzibar"}), result="ok")
    await chat(core, "call", "where to hide", steps=[step])
    assert (await forget(core, id="hello"))["a"]["tasks"] == ["hello"]
    gone = await forget(core, id="secret")
    assert (gone["a"]["tasks"], gone["a1"]["tasks"]) == (["call", "next", "secret"], ["moved"])
    assert holders(core, "zanzibar") == []


@pytest.mark.parametrize(
    ("message", "copied"), [("good morning", False), ("my locker code is 4821", True)]
)
async def test_a_short_message_with_another_answer_is_not_a_copy(core, message, copied):
    await chat(core, "mine", message)
    await chat(core, "theirs", "bye", "a1", earlier=[(message, "something else")])
    assert ("a1" in await forget(core, id="mine")) == copied


async def test_the_comment_that_a_follow_up_left_on_another_task_goes(core):
    await chat(core, "1", "book a trip")
    await chat(
        core, "2", "no, to zanzibar", rejected=["no idea"], earlier=[("book a trip", "no idea")]
    )
    await grade(core, "1", reward=0, comment="no, to zanzibar")
    await forget(core, id="2")
    assert holders(core, "zanzibar") == verify(core.folder).problems == []
    assert core.reader.task("a", "1")


async def test_an_equal_correction_of_another_task_stays(core, models):
    await chat(core, "1", "charged twice")
    models.policy.says = ["billing"]
    await chat(
        core, "2", "no, billing", rejected=["no idea"], earlier=[("charged twice", "no idea")]
    )
    await grade(core, "1", reward=0, expected="billing")
    models.policy.says = ["no idea"]
    await ask(core, "wrong invoice", id="3")
    await grade(core, "3", reward=0, expected="billing")
    await forget(core, id="2")
    assert core.reader.task("a", "1").expected is None
    assert (await ask(core, "wrong invoice"))["output"] == "billing"


@pytest.mark.parametrize("seed", range(6))
async def test_no_text_that_derives_from_an_erased_task_is_left(core, models, seed):
    """The model repeats any secret in its prompt. Others ask, chat and grade at random."""
    rng, turns = random.Random(seed), []
    models.policy.script = lambda prompt: [" ".join(["see", *{*re.findall(r"zq\w+", prompt)}])]
    questions = ["what is my pin", "what is the pin", "is it raining", "my pin please"]
    await ask(core, "an unrelated matter", id="before")
    for subject in "st":
        text = rng.choice(questions) + rng.choice(["", f" zq{subject}asked"])
        turns.append((text, (await ask(core, text, id=subject, subject=subject))["output"]))
        await grade(core, subject, **rng.choice([{"reward": 1}, {"expected": f"zq{subject}told"}]))
    for id in map(str, range(14)):
        earlier, text = rng.sample(turns, rng.choice([0, 0, 1, 2])), rng.choice(questions)
        turns.append((text, said := await chat(core, id, text, earlier=earlier)))
        if feedback := rng.choice([{}, {"reward": 1}, {"reward": 0}, {"comment": f"not {said}"}]):
            await grade(core, id, **feedback)
        await review(core)
    await forget(core, subjects=["s", "t"])
    for secret in ("zqsasked", "zqstold", "zqtasked", "zqttold"):
        assert holders(core, secret) == []
    assert verify(core.folder).problems == []
    assert core.reader.task("a", "before").episode.output
