"""Results and refusals, on their way to MQTT."""

import json
from collections.abc import Mapping

from habitd.daemon import text
from habitd.daemon.server.app import Core
from habitd.daemon.server.mqtt.connection import WINDOW, Connection
from habitd.daemon.tasks.worker import result
from habitd.store.errors import NotFound
from habitd.store.events import Delivered, Reply
from habitd.store.experience import Task

_JSON = json.JSONEncoder(ensure_ascii=False)


class Outbox:
    def __init__(self, core: Core, connection: Connection) -> None:
        self._core, self._connection, self._prefix = core, connection, core.config.mqtt.prefix

    async def deliver(self) -> None:
        """For ever. A crash between sending and logging repeats the same result."""
        while True:
            seen, unsent = self._core.log.head.seq, self._core.reader.unsent(WINDOW)
            for task in self._still_known(unsent):
                await self.send_result(task.agent, task.id, task.reply or Reply())
            if sent := self._still_known(unsent):
                await self._core.log.append(*(Delivered(agent=t.agent, id=t.id) for t in sent))
            await self._core.log.beyond(seen)

    def _still_known(self, tasks: list[Task]) -> list[Task]:
        return [task for task in tasks if self._core.intake.knows(task.agent, task.id)]

    async def send_result(self, agent: str, id: str, reply: Reply) -> None:
        try:
            body = result(await self._core.workers.finished(agent, id, outwait_outages=True))
        except NotFound:  # erased meanwhile
            return
        await self.say(agent, "result", body)
        if "error" in body:
            await self.say(agent, "error", {"id": id, "error": body["error"]})
        if not reply.bare:
            await self.reply(reply, body)
        elif reply.topic and "error" not in body and not body["unsure"]:
            await self._connection.publish(reply.topic, text.as_text(body["output"]))

    async def reply(self, reply: Reply | None, body: Mapping[str, object]) -> None:
        if reply and reply.topic:
            correlation = None if reply.correlation is None else bytes.fromhex(reply.correlation)
            await self._connection.publish(reply.topic, encode(body), correlation=correlation)

    async def say(self, agent: str, kind: str, body: Mapping[str, object]) -> None:
        topic = f"{self._prefix}/{agent}/{kind}"
        if len(topic.encode()) <= 0xFFFF:  # a sender's topic may have had the longest name there is
            await self._connection.publish(topic, encode(body))


def encode(body: Mapping[str, object]) -> str:
    # A refused id may hold a lone surrogate, which only an escape can carry.
    return _JSON.encode(body).encode(errors="backslashreplace").decode()
