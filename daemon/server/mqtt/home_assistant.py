"""Each agent as a device of Home Assistant. What is retained holds no text of any task."""

import asyncio
import json
import re
from collections.abc import Awaitable
from typing import Any

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import FeedbackIn
from habitd.daemon.config.network import HomeAssistant
from habitd.daemon.learning.jobs import TrainJob
from habitd.daemon.server.app import Core
from habitd.daemon.server.mqtt.connection import Connection
from habitd.store.errors import HabitError, NotFound

REST_SECONDS = 2
_MEASURED = {"state_class": "measurement"}
SENSORS = {
    "accuracy": {"unit_of_measurement": "%", **_MEASURED, "icon": "mdi:target"},
    "queue": {"unit_of_measurement": "tasks", **_MEASURED, "icon": "mdi:tray-full"},
    "adapter": {"icon": "mdi:brain"},
}
VERDICTS = {"right": "That was right", "wrong": "That was wrong"}
OPERATIONS = {"train": "Train", "rollback": "Roll back"}


class Devices:
    def __init__(self, core: Core, settings: HomeAssistant, connection: Connection) -> None:
        self.birth = f"{settings.prefix}/status"
        self._core, self._settings, self._connection = core, settings, connection
        self._prefix = core.config.mqtt.prefix
        self._buttons = VERDICTS | OPERATIONS if settings.operate else VERDICTS
        self._published: dict[str, str] = {}

    async def run(self) -> None:
        await self._connection.subscribe(self.birth)
        # At most once: a press that waited out a stop would fall on another answer.
        for name in self._connection.any_of(self._core.config.agents):
            await self._connection.subscribe(f"{self._prefix}/{name}/press", qos=0)
        await self.announce()
        while True:
            seen = self._core.log.head.seq
            for agent in self._core.agents.values():
                await self._report(agent)
            await asyncio.sleep(REST_SECONDS)
            await self._core.log.beyond(seen)

    async def announce(self) -> None:
        for name in self._core.agents:
            id = re.sub(r"[^A-Za-z0-9_-]", "_", f"{self._prefix}_{name}")
            topic = f"{self._settings.prefix}/device/{id}/config"
            await self._connection.publish(topic, json.dumps(self._device(name, id)), retain=True)

    def press(self, agent: Agent, button: str) -> Awaitable[object]:
        core = self._core
        if button in VERDICTS:
            if not (last := core.reader.answered(agent.name, 1)):
                raise NotFound(f"{agent.name} has answered nothing yet")
            verdict = FeedbackIn(id=last[0].id, reward=float(button == "right"))
            return core.intake.feedback(agent, verdict).durable
        if button not in self._buttons:
            raise HabitError(f"the buttons are {', '.join(self._buttons)} (home_assistant.operate)")
        if button == "rollback":
            return core.scheduler.roll_back(agent)
        core.scheduler.start(agent, TrainJob())
        return asyncio.sleep(0)

    async def _report(self, agent: Agent) -> None:
        share = await self._core.accuracy.accuracy(agent)
        state = {
            "accuracy": share and round(100 * share, 1),
            "queue": self._core.reader.queued(agent.name),
            "adapter": agent.adapters.serving().adapter or "base model",
        }
        if self._published.get(agent.name) != (text := json.dumps(state)):
            await self._connection.publish(f"{self._prefix}/{agent.name}/state", text, retain=True)
            self._published[agent.name] = text

    def _device(self, name: str, id: str) -> dict[str, Any]:
        topic, components = f"{self._prefix}/{name}", dict[str, dict[str, Any]]()
        for key, traits in SENSORS.items():
            template = f"{{{{ value_json.{key} }}}}"
            reading = {"state_topic": f"{topic}/state", "value_template": template}
            components[key] = {"platform": "sensor", "name": key.capitalize(), **reading, **traits}
        for key, label in self._buttons.items():
            pressing = {"command_topic": f"{topic}/press", "payload_press": key}
            components[key] = {"platform": "button", "name": label, **pressing}
        return {
            "device": {"identifiers": [id], "name": f"habitd {name}", "manufacturer": "habitd"},
            "origin": {"name": "habitd"},
            "availability_topic": f"{self._prefix}/status",
            "components": {k: one | {"unique_id": f"{id}_{k}"} for k, one in components.items()},
        }
