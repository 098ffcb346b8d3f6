"""A tool that publishes to the topics that the owner lists, and to no other."""

import asyncio
from contextlib import AsyncExitStack

import aiomqtt

from habitd.daemon.config.network import Mqtt
from habitd.daemon.config.schema import ToolboxSpec
from habitd.daemon.text import to_json
from habitd.daemon.tools.broker import BrokerClient
from habitd.daemon.tools.executor import Refused
from habitd.store.errors import TooLarge
from habitd.store.records import Call, ToolSpec


class TopicToolbox:
    def __init__(self, name: str, spec: ToolboxSpec, broker: Mqtt) -> None:
        self._spec, self._broker, self._topics = spec, broker, spec.topics or ()
        self._lock = asyncio.Lock()  # or two calls could hear each other's reply
        tool = ToolSpec(
            name=name,
            description=f"{spec.description} Topics: {', '.join(self._topics)}".strip(),
            parameters={
                "properties": {"topic": {"enum": list(self._topics)}, "payload": {}},
                "required": ["topic", "payload"],
            },
        )
        self.tools = (tool,)

    async def call(self, call: Call) -> str:
        """Publishes on a new connection with no session, so that nothing is sent again later."""
        topic, payload, reply = call.arguments["topic"], call.arguments["payload"], self._spec.reply
        if not isinstance(topic, str) or topic not in self._topics:
            raise Refused(f"the topic must be one of {', '.join(self._topics)}")
        async with self._lock, asyncio.timeout(self._spec.timeout), AsyncExitStack() as stack:
            try:
                client = await stack.enter_async_context(BrokerClient(self._broker))
                if reply:
                    await client.subscribe(reply, qos=1)
            except aiomqtt.MqttError as error:
                raise Refused(f"no connection to the MQTT broker: {error}") from None
            text = payload if isinstance(payload, str) else to_json(payload)
            try:
                await client.publish(topic, text, qos=2)
            except TooLarge as error:
                raise Refused(f"the message was not sent, as {error}") from None
            if reply:
                async for message in client.messages:
                    if not message.retain:
                        return bytes(message.payload).decode(errors="replace")
        return "published"
