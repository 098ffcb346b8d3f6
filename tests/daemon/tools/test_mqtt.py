import asyncio

import aiomqtt
import pytest

from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.config.network import Mqtt
from habitd.daemon.config.schema import ToolboxSpec
from habitd.daemon.server.mqtt.broker import embedded_broker
from habitd.daemon.tools.executor import Refused
from habitd.daemon.tools.mqtt import TopicToolbox
from habitd.store.records import Call
from tests.support.brokers import strict


def publish(broker, topic="lamp/set", **spec):
    box = TopicToolbox("lamp", ToolboxSpec(topics=("lamp/set",), timeout=5, **spec), broker)
    return box.call(Call(tool="lamp", arguments={"topic": topic, "payload": {"state": "ON"}}))


async def test_it_publishes_and_returns_the_fresh_reply(mosquitto):
    async with aiomqtt.Client("127.0.0.1", mosquitto.port) as lamp:
        await lamp.publish("lamp", "was off", qos=1, retain=True)
        await lamp.subscribe("lamp/set")
        calling = asyncio.create_task(publish(Mqtt(url=mosquitto.url), reply="lamp"))
        assert (await anext(lamp.messages)).payload == b'{"state": "ON"}'
        await lamp.publish("lamp", "is on")
        assert await calling == "is on"


async def test_on_the_embedded_broker():
    port = free_port()
    async with embedded_broker(port), aiomqtt.Client("127.0.0.1", port) as lamp:
        await lamp.subscribe("lamp/set")
        assert await publish(Mqtt(port=port)) == "published"
        assert (await anext(lamp.messages)).payload == b'{"state": "ON"}'


@pytest.mark.parametrize(
    ("topic", "cause"), [("door/set", "one of"), ("lamp/set", "no connection")]
)
async def test_another_topic_or_no_broker_is_a_plain_refusal(topic, cause):
    with pytest.raises(Refused, match=cause):
        await publish(Mqtt(port=free_port()), topic)


async def test_it_keeps_to_the_brokers_limits(mosquitto):
    async with strict(mosquitto.port, MaximumQoS=1) as broker:
        assert await publish(Mqtt(url=broker.url)) == "published"
    async with strict(mosquitto.port, MaximumPacketSize=25) as broker:
        with pytest.raises(Refused, match="Maximum Packet Size is 25"):
            await publish(Mqtt(url=broker.url))
