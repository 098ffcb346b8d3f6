"""An agent with a `house`, spoken to as Home Assistant does."""

import json
from contextlib import asynccontextmanager

import pytest

from habitd.daemon.agent.payloads import ForgetIn
from habitd.store.errors import HabitError
from habitd.store.records import Call
from tests.support import house
from tests.support.driving import ask, grade, invented, practise, teach
from tests.support.endpoint import saying

HOME = {"house": {}, "follow_ups": True, "write": False}
LAMP = {"name": "HassTurnOn", "arguments": {"name": "Reading Lamp"}}


class Satellite:
    def __init__(self, http):
        self.http, self.ids, self.routes = http, [], []

    async def say(self, *texts, system=None, tools=None, **more):
        """Plays one conversation. Returns the last message's calls, and the reply to it."""
        messages = [{"role": "system", "content": system or house.system()}]
        body = {"model": "home", "messages": messages, "tools": tools or house.tools(), **more}
        for text in texts:
            calls = []
            messages.append({"role": "user", "content": text})
            while True:
                reply = await self.http.post("/v1/chat/completions", json=body)
                assert reply.is_success, reply.text
                self.ids.append(reply.json().get("id"))
                self.routes.append(reply.headers["x-habitd-route"])
                message = reply.json()["choices"][0]["message"]
                messages.append({"role": "assistant"} | message)
                if not message.get("tool_calls"):
                    break
                for one in message["tool_calls"]:
                    name, arguments = one["function"].values()
                    calls.append(call := Call(tool=name, arguments=json.loads(arguments)))
                    content = house.result(call)
                    messages.append({"role": "tool", "tool_call_id": one["id"], "content": content})
        return house.brief(calls), message["content"]


@pytest.fixture
def home(daemon):
    @asynccontextmanager
    async def home(agent=None, **sections):
        async with daemon(agents={"home": HOME | (agent or {})}, **sections) as (core, http):
            yield core, Satellite(http)

    return home


async def test_a_command_needs_no_model_however_long_the_house_is(home, models):
    many = "".join(f"- names: Valve {n}\n  domain: valve\n" for n in range(2000))
    system = house.system().replace("- names:", f"{many}- names:", 1)
    async with home() as (_, satellite):
        for options in ({"system": system}, {"parallel_tool_calls": False}):
            assert await satellite.say("Turn off the fan and the hall light", **options) == (
                "TurnOff Fan; TurnOff Hall Light",
                "Turned off Fan and Hall Light.",
            )
        assert (await satellite.say("Who wrote Emma?"))[1] == "Sorry, I can't help with that."
        assert {*satellite.routes} == {"house"}
        assert not models.policy.requests


async def test_a_correction_after_a_non_answer_holds_after_a_restart_until_it_is_erased(home):
    ann = {"metadata": {"subject": "ann"}}
    async with home() as (_, satellite):
        assert await satellite.say("turn on Gerty", "No, the reading lamp", **ann) == (
            "TurnOn Reading Lamp",
            "Turned on Reading Lamp.",
        )
    async with home() as (core, satellite):
        assert (await satellite.say("switch Gerty off", **ann))[0] == "TurnOff Reading Lamp"
        await core.eraser.forget("home", ForgetIn(subject="ann", confirm=True))
        assert (await satellite.say("switch Gerty off"))[1] == "Sorry, I don't know “Gerty”."


async def test_a_correction_that_was_wrong_is_undone(home):
    async with home() as (_, satellite):
        await satellite.say("turn on Gerty", "no, the fan", "that was wrong")
        assert not (await satellite.say("turn on Gerty"))[0]


async def test_without_follow_ups_a_correction_is_only_carried_out(home):
    async with home({"follow_ups": False}) as (_, satellite):
        assert (await satellite.say("turn on Gerty", "no, the fan"))[0] == "TurnOn Fan"
        assert not (await satellite.say("turn on Gerty"))[0]


async def test_a_lesson_follows_its_prefix_or_says_that_it_no_longer_applies(home):
    async with home() as (core, satellite):
        await teach(core, {"story time": LAMP}, "home")
        assert (await satellite.say("story time"))[0] == "TurnOn Reading Lamp"
        assert (await satellite.say("time for a story"))[0] == "TurnOn Reading Lamp"
        for changed, gone in (
            ({"system": house.system(without=["Reading Lamp"])}, "Reading Lamp"),
            ({"tools": house.tools()[2:]}, "HassTurnOn"),
        ):
            calls, spoken = await satellite.say("story time", **changed)
            assert not calls and f"no longer applies: {gone} is gone" in spoken


async def test_a_lesson_about_the_lamp_stays_in_its_room(home):
    bedroom, hall = ({"system": house.system(here)} for here in ("Bedroom", "Hall"))
    async with home() as (_, satellite):
        await satellite.say("turn on the lamp", "no, the reading lamp", **bedroom)
        assert (await satellite.say("turn on the lamp", **bedroom))[0] == "TurnOn Reading Lamp"
        assert (await satellite.say("turn on the lamp", **hall))[0] == "TurnOn Hall Light"


async def test_a_rejected_guess_is_not_repeated_but_a_devices_own_name_still_works(home):
    async with home() as (core, satellite):
        for sentence in ("pendants on", "turn on the hall light"):
            await satellite.say(sentence)
            await grade(core, satellite.ids[-1], "home", reward=0)
        assert (await satellite.say("pendants on"))[1].startswith("I got that wrong before.")
        assert (await satellite.say("turn on the hall light"))[0] == "TurnOn Hall Light"
        await satellite.say("pendants on", "the kitchen light")
        assert (await satellite.say("pendants on"))[0] == "TurnOn Kitchen Light"


async def test_only_what_is_no_command_goes_upstream(home, endpoint):
    endpoint.reply = lambda _: saying("Jane Austen.")
    async with home(upstream=endpoint.table) as (_, satellite):
        assert (await satellite.say("fan on", "is the side door locked"))[
            1
        ] == "Side Door is locked."
        assert not endpoint.heard
        assert (await satellite.say("Who wrote Emma?"))[1] == "Jane Austen."
        for messages in (["turn on Gerty"], ["fan on", "turn on Herbie"]):
            assert (await satellite.say(*messages, "no, the kettle"))[0] == "TurnOn Kettle"
        for name in ("Gerty", "Herbie"):
            assert (await satellite.say(f"{name} off"))[0] == "TurnOff Kettle"


async def test_tasks_and_practice_use_the_house_that_was_last_described(home, models):
    async with home({"practice": {"tasks": 40, "every_hours": 0}}) as (core, satellite):
        with pytest.raises(HabitError, match="say something to it through Home Assistant"):
            await practise(core, "home")
        await satellite.say("hello")
        assert (await ask(core, "fan on", "home"))["output"]["name"] == "intent__HassTurnOn"
        await practise(core, "home")
        tasks = await invented(core, "home")
        assert len(tasks) == 40 and any("Island Pendants" in text for text in tasks)

        models.policy.says = ['CALL intent__HassTurnOff {"name": "Fan"}']
        unclear = "smother the Island Pendants"
        assert await satellite.say(unclear) == ("", "Do you mean “turn off Island Pendants”?")
        assert (await satellite.say(unclear, "yes"))[0] == "TurnOff Island Pendants"
        assert (await satellite.say("smother the fan"))[0] == "TurnOff Fan"
