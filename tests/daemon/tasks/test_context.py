"""A lesson that leant on its chat holds only in such a chat."""

import json

import pytest

from habitd.daemon.agent.payloads import FeedbackIn, TaskIn
from habitd.daemon.server.web.answers import Answers
from habitd.store.context import context_of
from habitd.store.errors import Conflict
from habitd.store.events import ChatContext
from habitd.store.outputs import Output
from habitd.store.phrasing import is_follow_up
from tests.support.driving import grade, memories, review, teach, train


def call(tool, name=None, **more):
    return {"name": tool, "arguments": ({"name": name} if name else {}) | more}


def did(user, *action, **more):
    return user, json.dumps(call(*action, **more), ensure_ascii=False)


FAN, PORCH = (did(f"Turn on the {name}", "start", name) for name in ("desk fan", "porch light"))
AGAIN = "Now turn it off again"


def context(input, answer, *earlier):
    chat = ChatContext(earlier=earlier)
    return context_of(input, Output.of(answer), chat, follow_up=is_follow_up(input))


@pytest.mark.parametrize(
    ("input", "answer", "before"),
    [
        (AGAIN, call("stop", "desk fan"), FAN),
        ("Off", call("stop", "desk fan"), ("Turn on the desk fan", "Done.")),
        ("Down to 50", call("set", "desk fan", level=50), FAN),
        ("And the porch light too", call("start", "porch light"), FAN),
        ("Cancel that", call("cancel"), FAN),
        ("Sammuta se", call("stop", "tuuletin"), ("Käynnistä tuuletin", "Selvä.")),
        ("Выключи", call("stop", "лампа"), ("Включи лампу", "Готово.")),
        ("关掉吧", call("stop", "风扇"), ("打开风扇", "好的")),
        ("Kapat", call("stop", "fan.desk"), did("Vantilatörü aç", "start", "fan.desk")),
        ("Zet maar uit", "De ventilator staat uit.", ("Zet de ventilator aan", "Gedaan.")),
        ("What is its capital?", "Paris", ("Tell me about France", "A country.")),
        ("the porch light", call("start", "porch light"), ("Light on", "Which one?")),
        ("Apágalo", call("stop", "fan.desk"), ("Enciende el ventilador", "Hecho")),
        ("Éteins-le", call("stop", "fan.desk"), ("Allume le ventilateur", "Fait")),
        ("Turn this one off", call("stop", "fan.desk"), ("Start the ventilator", "Done")),
        ("はい", "送ります", ("請求書", "送りますか\uff1f")),
    ],
)
def test_an_answer_that_leans_on_its_chat(input, answer, before):
    found = context(input, answer, before)
    assert found.matches([("Hello", "Hi."), before])
    assert not found.matches([PORCH])
    assert not found.matches([])


@pytest.mark.parametrize(
    ("input", "answer", "before"),
    [
        ("Turn off the desk fan", call("stop", "desk fan"), FAN),
        ("Also turn on the porch light", call("start", "porch light"), FAN),
        ("Turn off the porch light, it is late", call("stop", "porch light"), FAN),
        ("Movie time", call("stop", "ceiling lamp"), FAN),
        ("What time is it", call("time"), FAN),
        ("Turn off the oven", call("stop", "oven"), ("Hello", "How can I help?")),
        ("What are your opening hours", "Nine to five.", ("Hello", "How can I help?")),
        ("Opening hours?", "Nine to five.", ("Hello", "How can I help?")),
        ("Refund please", "billing", ("Hello", "How can I help?")),
        ("Turn off oven", call("stop", "oven"), ("Hello", "How can I help?")),
        ("关闭风扇", call("stop", "风扇"), ("你好", "需要什么帮助\uff1f")),
        ("Do you sell one way tickets", "Yes.", ("Hello", "Hi.")),
        ("I was charged twice this time", "billing", ("Hello", "Hi.")),
        ("What is the wifi password", "The guest network has none.", ("I am a guest", "Welcome.")),
        ("My parcel is late", "delivery", ("Where is my order", "delivery")),
        ("Выключи лампу", call("stop", "лампа"), did("Включи лампу", "start", "лампа")),
        ("关闭风扇", call("stop", "风扇"), did("打开风扇", "start", "风扇")),
        (
            "Schalte den Lüfter aus",
            call("stop", "fan.desk"),
            did("Schalte den Lüfter an", "start", "fan.desk"),
        ),
    ],
)
def test_an_answer_that_stands_alone(input, answer, before):
    assert context(input, answer, before) is None


def test_the_context_reaches_back_to_what_was_meant_in_any_wording():
    aside = ("What time is it", "Noon.")
    found = context(AGAIN, call("stop", "desk fan"), FAN, aside)
    assert found.matches([("Fan, please", FAN[1]), aside])
    assert not found.matches([PORCH, aside])


@pytest.fixture
async def home(open_core, models, tmp_path):
    takes = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    tools = [{"name": name, "parameters": takes} for name in ("start", "stop")]
    (path := tmp_path / "tools.json").write_text(json.dumps(tools))
    models.policy.says = ['stop {"name": "porch light"}']
    agent = {"output": "tool_call", "tools": path, "max_prompt_tokens": 3000}
    async with open_core(agents={"a": agent}) as core:
        yield core


async def say(core, input, *earlier):
    chat = ChatContext(earlier=earlier)
    receipt = core.intake.task(core.agents["a"], TaskIn(input=input), chat=chat)
    await receipt.durable
    return (await core.workers.finished("a", receipt.id)).episode


async def test_elsewhere_the_model_is_asked_just_as_if_untaught(home, models):
    await say(home, AGAIN, PORCH)
    untaught = models.policy.requests[-1]
    taught = await say(home, AGAIN, FAN)
    await grade(home, taught.id, reward=0, expected=call("stop", "desk fan"))
    await review(home)
    for _ in range(2):
        assert (await say(home, AGAIN, PORCH)).output.value == call("stop", "porch light")
        assert models.policy.requests[-1] == untaught
        there = await say(home, AGAIN, FAN)
        assert (there.route, there.output.value) == ("remembered", call("stop", "desk fan"))
        await home.rebuild()
    assert [entry["task"] for entry in await memories(home, "trajectory")] == [taught.id]


async def test_each_context_keeps_its_own_lesson(home):
    lessons = {FAN: call("stop", "desk fan"), PORCH: call("stop", "porch light")}
    for before, answer in lessons.items():
        await grade(home, (await say(home, AGAIN, before)).id, expected=answer)
    for before, answer in lessons.items():
        episode = await say(home, AGAIN, before)
        assert (episode.route, episode.output.value) == ("remembered", answer)


async def test_only_a_command_that_stands_alone_holds_everywhere_and_trains(home, models):
    await teach(home, {f"start pump {n}": call("start", f"pump {n}") for n in range(40)})
    for input in (AGAIN, "Turn off the desk fan"):
        await grade(home, (await say(home, input, FAN)).id, expected=call("stop", "desk fan"))
    for earlier in ([], [PORCH]):
        assert (await say(home, "Turn off the desk fan", *earlier)).route == "remembered"
    models.teaches = models.policy.says[0]
    await train(home)
    assert AGAIN not in models.jobs[0].model_dump_json()
    assert AGAIN not in [one.input for one in (await home.agents["a"].memory.current()).held_out()]


@pytest.mark.parametrize(
    ("input", "there", "here"),
    [
        ("Wie viele Einwohner hat es?", ("Frankreich", "Ein Land."), ("Island", "Eine Insel.")),
        ("I would like the large size in blue please", ("A hat", "Size?"), ("A coat", "Size?")),
        ("Thanks, that will do for today, so please turn it off again now", FAN, PORCH),
        ("What is its capital?", ("France", "A country."), ("Iceland", "An island.")),
        ("Refund", ("Hello", "How can I help?"), ("Hi", "How can I help?")),
    ],
)
async def test_a_lesson_that_may_lean_is_only_an_example_elsewhere(
    core, models, input, there, here
):
    await grade(core, (await say(core, input, there)).id, expected="Number 17.")
    models.policy.says = ["Number 17."]
    elsewhere = await say(core, input, here)
    assert elsewhere.route == "full"
    assert elsewhere.confidence < 1
    assert "Number 17." in models.policy.last_prompt
    assert (await say(core, input, there)).route == "remembered"


async def test_a_question_of_its_own_is_remembered_with_no_chat(core):
    taught = await say(core, "Opening hours?", ("Hello", "How can I help?"))
    await grade(core, taught.id, expected="Nine to five.")
    assert (await say(core, "Opening hours?")).route == "remembered"


async def test_what_was_wrong_in_another_chat_may_be_right_in_this(home):
    input, start = "Sammuta se nyt", ("Käynnistä tuuletin", "Selvä.")
    await grade(home, (await say(home, input, start)).id, reward=0, expected=call("stop", "fan.1"))
    assert (await say(home, input, PORCH)).output.value == call("stop", "porch light")


@pytest.mark.parametrize("input", [AGAIN, "Thanks, that will do for today, so turn it off again"])
async def test_the_page_settles_only_the_twins_in_the_same_chat(home, input):
    twin, fan, porch = [await say(home, input, before) for before in (FAN, FAN, PORCH)]
    page = Answers(home, home.agents["a"])
    assert len({row["key"] for row in page.to_review()["rows"]}) == 2
    await grade(home, fan.id, expected=call("stop", "desk fan"))
    assert [(r["id"], r["taught_since"]) for r in page.to_review()["rows"]] == [(porch.id, None)]
    assert (await page.grade(FeedbackIn(id=porch.id, reward=1)))["verdict"] == "right"
    with pytest.raises(Conflict):
        await page.grade(FeedbackIn(id=twin.id, reward=1))
