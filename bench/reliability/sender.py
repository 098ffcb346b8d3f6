"""A sender that does as the manual says: it repeats each message until its receipt comes."""

import asyncio
import json
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

import aiomqtt

RESEND_SECONDS = 2

Key = tuple[str, str, str]  # agent, kind, id


class Sender:
    def __init__(self, port: int) -> None:
        self.receipted: dict[Key, dict[str, Any]] = {}
        self.results = defaultdict[tuple[str, str], list[dict[str, Any]]](list)
        self.pending: dict[Key, dict[str, Any]] = {}
        self._port, self._sent = port, dict[Key, float]()

    def send(self, agent: str, kind: str, **body: Any) -> None:
        self.pending[agent, kind, body["id"]] = body

    async def run(self) -> None:
        while True:
            try:
                async with aiomqtt.Client("127.0.0.1", self._port, timeout=5) as client:
                    await client.subscribe([("habitd/+/receipt", 1), ("habitd/+/result", 1)])
                    async with asyncio.TaskGroup() as tasks:
                        tasks.create_task(self._listen(client))
                        tasks.create_task(self._repeat(client))
            except* aiomqtt.MqttError:
                await asyncio.sleep(0.1)

    async def _listen(self, client: aiomqtt.Client) -> None:
        async for message in client.messages:
            (_, agent, kind), body = message.topic.value.split("/"), json.loads(message.payload)
            if kind == "result":
                self.results[agent, body["id"]].append(body)
                continue
            with suppress(KeyError):  # a second receipt
                key = (agent, body["kind"], body["id"])
                self.receipted[key] = self.pending.pop(key)

    async def _repeat(self, client: aiomqtt.Client) -> None:
        while True:
            for key, body in [*self.pending.items()]:
                if time.monotonic() - self._sent.get(key, 0) > RESEND_SECONDS:
                    self._sent[key] = time.monotonic()
                    await client.publish(f"habitd/{key[0]}/{key[1]}", json.dumps(body), qos=1)
            await asyncio.sleep(0.01)
