import asyncio
import json
from contextlib import asynccontextmanager

import aiomqtt
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from habitd.daemon.agent.payloads import TaskIn
from habitd.daemon.background import running
from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.server.mqtt.broker import embedded_broker
from habitd.daemon.server.mqtt.link import MqttLink
from habitd.store.errors import HabitError
from habitd.store.events import Reply
from tests.support.brokers import sender
from tests.support.driving import ask, eventually


@asynccontextmanager
async def linked(core):
    link = MqttLink(core)
    async with running(link.run()):
        await eventually(link.ready.is_set)
        yield link


@pytest.fixture
async def core(open_core, mosquitto):
    async with open_core(mqtt={"url": mosquitto.url, "keepalive": 1}) as core:
        yield core


@pytest.fixture
async def owner(mosquitto):
    async with sender(mosquitto.port) as owner:
        yield owner


def properties(**values):
    made = Properties(PacketTypes.PUBLISH)
    for name, value in values.items():
        setattr(made, name, value)
    return {"properties": made}


async def correct_and_ask_again(owner):
    first = await owner.ask("a", "Küche?")
    await owner.send("a/feedback", {"id": first["id"], "expected": "kitchen"})
    assert await owner.next("a/receipt") == {"id": first["id"], "kind": "feedback"}
    return first["output"], (await owner.ask("a", "Küche?"))["output"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
async def test_task_feedback_task(open_core, mosquitto, owner, protocol):
    async with open_core(mqtt={"url": mosquitto.url, "protocol": protocol}) as core, linked(core):
        assert (await owner.message("status")).payload == b"online"
        assert await correct_and_ask_again(owner) == ("no idea", "kitchen")
    assert (await owner.message("status")).payload == b"offline"


async def test_feedback_may_expect_several_calls(open_core, mosquitto, owner, models, tmp_path):
    named = {"type": "object", "properties": {"name": {"type": "string"}}}
    (tools := tmp_path / "tools.json").write_text(
        json.dumps([{"name": "off", "parameters": named}])
    )
    both = [{"name": "off", "arguments": {"name": name}} for name in ("fan", "Küche")]
    models.policy.says = ['off {"name": "fan"}']
    agents = {"a": {"output": "tool_call", "tools": tools}}
    async with open_core(mqtt={"url": mosquitto.url}, agents=agents) as core, linked(core):
        first = await owner.ask("a", "fan and Küche off")
        assert first["output"] == both[0]
        await owner.send("a/feedback", {"id": first["id"], "expected": [both[0], {"name": "of"}]})
        assert 'call 2: unknown tool "of"' in (await owner.next("a/error"))["error"]
        await owner.send("a/feedback", {"id": first["id"], "expected": both})
        assert await owner.next("a/receipt") == {"id": first["id"], "kind": "feedback"}
        assert (await owner.ask("a", "fan and Küche off"))["output"] == both


async def test_the_embedded_broker(open_core):
    port = free_port()
    async with (
        open_core(mqtt={"port": port}) as core,
        embedded_broker(port),
        linked(core),
        sender(port, aiomqtt.ProtocolVersion.V311) as owner,
    ):
        assert await correct_and_ask_again(owner) == ("no idea", "kitchen")


async def test_the_embedded_broker_refuses_mqtt_5_at_once():
    port = free_port()
    async with embedded_broker(port):
        with pytest.raises(aiomqtt.MqttError, match="protocol version"):
            async with sender(port, aiomqtt.ProtocolVersion.V5):
                pass


async def test_the_embedded_broker_sends_a_client_only_what_it_subscribed_to(open_core):
    port = free_port()
    async with (
        open_core(mqtt={"port": port}) as core,
        embedded_broker(port),
        linked(core),
        aiomqtt.Client("127.0.0.1", port) as client,
    ):
        await client.subscribe("mine")
        await client.publish("mine", "hello")
        assert (await anext(client.messages)).payload == b"hello"
        await client.subscribe("habitd/status")
        assert (await anext(client.messages)).payload == b"online"


async def test_a_taken_port_says_what_to_set(mosquitto):
    with pytest.raises(HabitError, match=f'mqtt.url = "{mosquitto.url}"'):
        async with embedded_broker(mosquitto.port):
            pass


async def test_a_resent_task_gets_the_stored_result(core, owner, models):
    async with linked(core):
        first = await owner.ask("a", {"id": "1", "input": "hello"})
        await eventually(lambda: not core.reader.unsent(1))
        assert await owner.ask("a", {"id": "1", "input": "hello"}) == first
    assert len(models.policy.requests) == 1


async def test_bad_messages_are_named_and_the_next_is_served(core, owner):
    async with linked(core):
        for topic, body, cause in [
            ("a/task", '{"input": ', "broken JSON"),
            ("a/task", "", "must not be empty"),
            ("a/task", b"\xff", "not UTF-8"),
            ("a/task", '{"id": "\\ud800", "input": "x"}', "surrogate"),
            ("b/task", "hello", "unknown agent"),
            ("a/feedback", {"id": "7", "reward": 1}, "unknown id"),
            ("a/feedback", {"id": "7", "reward": -1}, "from 0 to 1"),
        ]:
            await owner.send(topic, body)
            assert cause in (await owner.next(f"{topic[0]}/error"))["error"]
        assert core.log.head.seq == 0
        assert (await owner.ask("a", "hello"))["output"] == "no idea"


async def test_a_response_topic_gets_the_result_if_it_is_allowed(core, owner):
    async with linked(core):
        reply_to = properties(ResponseTopic="habitd/reply/me", CorrelationData=b"\0\1")
        await owner.send("a/task", "hello", **reply_to)
        reply = await owner.message("reply/me")
        assert json.loads(reply.payload)["output"] == "no idea"
        assert reply.properties.CorrelationData == b"\0\1"
        await owner.send("a/task", "{broken", **reply_to)
        assert await owner.next("reply/me") == await owner.next("a/error")
        for topic in ("door/unlock", "habitd/reply/task"):
            await owner.send("a/task", "hello", **properties(ResponseTopic=topic))
            assert "mqtt.reply_prefix" in (await owner.next("a/error"))["error"]


async def test_a_property_that_paho_cannot_parse_blocks_nothing(core, owner):
    async with linked(core):
        await owner.send("a/task", "hello", **properties(UserProperty=("name", "\ufeff")))
        assert (await owner.next("a/result"))["output"] == "no idea"


async def test_what_was_sent_during_a_stop_is_answered_once_and_in_order(core, owner):
    await owner.send("a/task", "an old retained task", retain=True)
    async with linked(core):
        pass
    for n in range(300):
        await owner.send("a/task", {"id": n, "input": f"task {n}"})
    async with linked(core):
        ids = [(await owner.next("a/result"))["id"] for _ in range(300)]
    assert ids == [str(n) for n in range(300)]
    assert core.reader.counts("a").tasks == 300


async def test_nothing_is_acknowledged_that_was_not_committed(core, owner):
    async with linked(core):
        await core.log._db.execute_fetchall("PRAGMA query_only = ON")
        await owner.send("a/task", {"id": "1", "input": "hello"})
        assert "nothing was stored" in (await owner.next("a/error"))["error"]
        assert [m for m in owner.unread if m.topic.value.endswith("receipt")] == []
        await core.log._db.execute_fetchall("PRAGMA query_only = OFF")
        assert await owner.next("a/receipt") == {"id": "1", "kind": "task"}  # with no resend


async def test_a_result_waits_in_the_outbox_for_a_connection(core, owner, models):
    release = asyncio.Event()
    models.policy.before_answering = release.wait
    async with linked(core):
        await owner.send("a/task", {"id": "1", "input": "hello"})
        await owner.next("a/receipt")
    release.set()
    await ask(core, "over HTTP, so not for the outbox")
    assert [task.id for task in core.reader.unsent(9)] == ["1"]
    async with linked(core):
        assert (await owner.next("a/result"))["id"] == "1"


async def test_an_unsent_result_outlives_its_agents_place_in_the_config(
    open_core, mosquitto, owner
):
    async with open_core() as core:
        await core.intake.task(core.agents["a"], TaskIn(id="1", input="hello"), Reply()).durable
        await core.workers.finished("a", "1")
    async with open_core(mqtt={"url": mosquitto.url}, agents={"b": {}}) as core, linked(core):
        result = await owner.next("a/result")
        assert (result["id"], result["output"]) == ("1", "no idea")
        await eventually(lambda: not core.reader.unsent(9))


async def test_a_task_longer_than_the_keepalive_stays_online(core, owner, models):
    models.policy.before_answering = lambda: asyncio.sleep(3)
    async with linked(core):
        await owner.ask("a", "hello")
        assert [message.payload for message in owner.unread] == [b"online"]


async def test_it_returns_to_a_broker_that_kept_nothing(core, mosquitto):
    async with linked(core) as link:
        mosquitto.kill()
        await eventually(lambda: not link.ready.is_set())
        mosquitto.start()
        async with sender(mosquitto.port) as owner:
            assert (await owner.message("status")).payload == b"online"
            assert (await owner.ask("a", "hello"))["output"] == "no idea"


async def test_nothing_expired_or_retained_is_done_late_or_twice(core, owner):
    async with linked(core):
        await owner.send("a/task", "retained, and live once", retain=True)
        await owner.next("a/result")
        await eventually(lambda: not core.reader.unsent(1))
    await owner.send("a/task", "too late", **properties(MessageExpiryInterval=1))
    await asyncio.sleep(2.5)
    async with linked(core):
        await owner.send("a/task", "", retain=True)  # as one clears a retained message
        await owner.ask("a", "the next")
    assert core.reader.counts("a").tasks == 2


async def test_what_became_of_a_comment_follows_its_receipt(core, owner):
    async with linked(core):
        first = await owner.ask("a", "Küche?")
        await owner.send("a/feedback", {"id": first["id"], "comment": "Never write 'Ugh'"})
        assert await owner.next("a/receipt") == {"id": first["id"], "kind": "feedback"}
        assert (await owner.next("a/note"))["note"]["rule"] == 'Always: never write "Ugh"'
