"""Subscriptions and Home Assistant, on a real broker."""

import json
from contextlib import asynccontextmanager

import pytest
from jinja2 import Template
from pydantic import ValidationError

from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.background import running
from habitd.daemon.server.mqtt.link import MqttLink
from tests.support.brokers import sender
from tests.support.driving import ask, eventually, grade, teach

DEVICE = "homeassistant/device/habitd_a/config"


@pytest.fixture
def house(open_core, mosquitto):
    @asynccontextmanager
    async def house(**sections):
        async with (
            sender(mosquitto.port) as owner,
            open_core(mqtt={"url": mosquitto.url}, **sections) as core,
        ):
            for topic in ("alerts", "homeassistant/device/#", "habitd/+/state"):
                await owner.client.subscribe(topic, qos=1)
            async with running((link := MqttLink(core)).run()):
                await link.ready.wait()
                yield core, owner

    return house


async def publish(owner, topic, body):
    await owner.client.publish(topic, json.dumps(body) if isinstance(body, dict) else body, qos=1)


async def test_a_message_becomes_a_task_if_its_condition_holds_and_not_too_often(house, models):
    low = {
        "agent": "a",
        "topic": "zigbee/+",
        "when": "value.battery < 20",
        "template": "{{ levels[1] }} says {{ value.note }}",
        "debounce": 60,
        "answer_topic": "alerts",
        "answer": "output",
    }
    async with house(subscriptions={"low": low}) as (core, owner):
        for device, body in [
            ("door", {"battery": 90, "note": "fine"}),
            ("door", {"contact": True}),
            ("door", "offline"),
            ("door", b"\xff\xd8"),
            ("door", {"battery": 5, "note": "{{ 7 * 7 }}"}),
            ("door", {"battery": 4, "note": "again"}),
            ("gate", {"battery": 4, "note": [1, "é"]}),
            ("shed", {"battery": 4}),
        ]:
            await publish(owner, f"zigbee/{device}", body)
        assert "subscriptions.low: its template" in (await owner.next("a/error"))["error"]
        assert [(await owner.heard("alerts")).payload for _ in range(2)] == [b"no idea"] * 2
        inputs = [task.input for task in core.reader.answered("a", 9)]
        assert inputs == ['gate says [1, "é"]', "door says {{ 7 * 7 }}"]


async def test_the_latest_observation_is_shown_where_it_bears_and_can_be_erased(house, models):
    seen = {"agent": "a", "topic": "rooms/#", "kind": "observation", "subject": "{{ levels[1] }}"}
    seen["template"] = "{{ levels[1] }} is {{ payload }}"
    async with house(subscriptions={"seen": seen}) as (core, owner):
        await teach(core, {"how is the attic?": "cold"})
        for room, state in [("attic", "cold"), ("attic", "scorching"), ("cellar", "damp")]:
            await publish(owner, f"rooms/{room}", state)
        await eventually(lambda: len(core.reader.observations("a", 9)) == 2)
        models.policy.says = ["scorching"]
        assert (await ask(core, "how is the attic?", id="1"))["output"] == "scorching"
        assert "<s>user:Now: attic is scorching\nhow is the attic?" in models.policy.last_prompt
        gone = (await core.eraser.forget(None, ForgetIn(subject="attic", confirm=True)))["agents"][
            "a"
        ]
        assert (gone["observations"], gone["answers"]) == (2, ["1"])
        assert b"scorching" not in core.folder.log.read_bytes()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"agent": "b"}, "unknown agent"),
        ({"topic": "a/#/b"}, "no MQTT topic filter"),
        ({"template": "{{ value"}, "no Jinja"),
        ({"when": "value <"}, "no Jinja"),
        ({"answer_topic": "z/answer"}, "would make a task of it"),
        ({"answer_topic": "habitd/a/task"}, "may lie under"),
    ],
)
def test_a_bad_subscription_is_named(open_core, table, cause):
    with pytest.raises(ValidationError, match=cause):
        open_core(subscriptions={"s": {"agent": "a", "topic": "z/+"} | table})


@pytest.mark.parametrize("operate", [False, True])
async def test_home_assistant_finds_sensors_and_buttons_that_work(house, operate):
    async with house(home_assistant={"operate": operate}) as (core, owner):
        device = json.loads((await owner.heard(DEVICE)).payload)
        parts = device["components"]
        assert device["availability_topic"] == "habitd/status"
        assert len({part["unique_id"] for part in parts.values()}) == 5 + 2 * operate

        async def press(name):
            await publish(owner, parts["right"]["command_topic"], name)

        async def sensors(**wanted):
            state = json.loads((await owner.heard(parts["queue"]["state_topic"])).payload)
            shown = {
                n: Template(parts[n]["value_template"]).render(value_json=state) for n in wanted
            }
            return shown == wanted

        await grade(core, (await ask(core, "one"))["id"], reward=1)
        await ask(core, "two", id="2")
        await press(parts["wrong"]["payload_press"])
        await eventually(lambda: sensors(accuracy="50.0", queue="0", adapter="base model"))
        assert core.reader.task("a", "2").reward == 0

        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        await press("train")
        if operate:
            await eventually(lambda: sensors(adapter="v1"))
            await press("rollback")
            await eventually(lambda: sensors(adapter="base model"))
        else:
            assert "home_assistant.operate" in (await owner.next("a/error"))["error"]


async def test_discovery_returns_with_home_assistant_and_with_the_broker(house, mosquitto):
    async with house(home_assistant={}) as (_, owner):
        first = await owner.heard(DEVICE)
        await publish(owner, "homeassistant/status", "online")
        assert (await owner.heard(DEVICE)).payload == first.payload
        mosquitto.kill()
        mosquitto.start()
        async with sender(mosquitto.port) as later:
            await later.client.subscribe(DEVICE)
            assert (await later.heard(DEVICE)).payload == first.payload


async def test_filters_that_overlap_or_were_dropped_repeat_nothing(house):
    for before, filters in [(0, ["z/+", "z/door"]), (3, ["z/#"])]:
        tables = {str(n): {"agent": "a", "topic": topic} for n, topic in enumerate(filters)}
        async with house(subscriptions=tables) as (core, owner):
            await publish(owner, "z/door", "open")
            await owner.send("a/task", "after it")
            await owner.next("a/receipt")
            assert core.reader.counts("a").tasks == before + len(filters) + 1
