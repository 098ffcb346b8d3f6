"""Brokers that state limits in CONNACK, and hang up on a client that passes them."""

import asyncio
import json

import pytest

from tests.daemon.server.mqtt.test_link import linked
from tests.support.brokers import sender, strict
from tests.support.driving import eventually, teach

LIGHTS = {"lights": {"topic": "home/light", "agent": "a"}}


@pytest.mark.parametrize(
    "limits",
    [
        {"ReceiveMaximum": 10},
        {"ReceiveMaximum": 1},
        {"MaximumQoS": 0},
        {"RetainAvailable": 0},
        {"MaximumQoS": 0, "RetainAvailable": 0},
        {"SubscriptionIdentifierAvailable": 0},
        {"WildcardSubscriptionAvailable": 0},
        {"MaximumPacketSize": 400},
    ],
    ids=str,
)
async def test_thirty_queued_tasks_are_answered(open_core, mosquitto, limits):
    async with strict(mosquitto.port, **limits) as broker, sender(mosquitto.port) as owner:
        sections = {"mqtt": {"url": broker.url}, "subscriptions": LIGHTS, "home_assistant": {}}
        async with open_core(**sections) as core:
            async with linked(core):
                pass
            for n in range(30):
                await owner.send("a/task", {"id": f"t{n}", "input": "hello"})
            async with linked(core):
                for kind in ("receipt", "result"):
                    heard = {(await owner.next(f"a/{kind}"))["id"] for _ in range(30)}
                    assert heard == {f"t{n}" for n in range(30)}
    assert not broker.faults


async def test_a_result_past_the_packet_size_says_so_and_blocks_no_other(open_core, mosquitto):
    async with (
        strict(mosquitto.port, MaximumPacketSize=400) as broker,
        sender(mosquitto.port) as owner,
        open_core(mqtt={"url": broker.url}, agents={"a": {"max_output_tokens": 600}}) as core,
        linked(core),
    ):
        await teach(core, {"long": "é" * 200})
        result = await owner.ask("a", "long")
        assert result["output"] is None
        assert "Maximum Packet Size is 400" in result["error"]
        await teach(core, {"short": "yes"})
        assert (await owner.ask("a", "short"))["output"] == "yes"
    assert not broker.faults


async def test_the_brokers_keep_alive_replaces_ours(open_core, mosquitto):
    async with (
        strict(mosquitto.port, ServerKeepAlive=1) as broker,
        open_core(mqtt={"url": broker.url, "keepalive": 600}) as core,
        linked(core),
    ):
        await eventually(lambda: broker.pings)


async def test_mosquittos_own_limits(open_core, mosquitto):
    mosquitto.kill()
    with mosquitto.config.open("a") as config:
        config.write("max_inflight_messages 2\nmax_qos 0\nretain_available false\n")
    mosquitto.start()
    async with (
        sender(mosquitto.port) as owner,
        open_core(mqtt={"url": mosquitto.url}) as core,
        linked(core),
    ):
        tasks = (json.dumps({"id": f"t{n}", "input": "hello"}) for n in range(30))
        await asyncio.gather(*(owner.client.publish("habitd/a/task", task) for task in tasks))
        assert len({(await owner.next("a/result"))["id"] for _ in range(30)}) == 30
