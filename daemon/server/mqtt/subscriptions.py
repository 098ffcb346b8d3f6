"""Messages on other programs' topics, as tasks and observations."""

import math
import time
import zlib
from collections.abc import Awaitable, Iterator
from contextlib import suppress

from cachetools import LRUCache
from paho.mqtt.client import topic_matches_sub

from habitd.daemon.agent.payloads import TaskIn, decode_payload, json_of, parse
from habitd.daemon.config.subscription import Subscription
from habitd.daemon.server.app import Core
from habitd.daemon.server.mqtt.connection import MqttMessage
from habitd.store.errors import HabitError
from habitd.store.events import Observed, Reply

MOST_TOPICS = 10_000  # whose last message is remembered, for debouncing


class Subscriptions:
    def __init__(self, core: Core) -> None:
        self._core, self._all = core, core.config.subscriptions
        self._taken: LRUCache[tuple[str, str], float] = LRUCache(MOST_TOPICS)
        topics = (one.topic for one in self._all.values())
        self.filters = {topic: zlib.crc32(topic.encode()) % 2**27 + 1 for topic in topics}
        """Each filter's identifier. It outlives a restart, as the broker's session does."""

    def matching(self, message: MqttMessage) -> Iterator[tuple[str, Subscription]]:
        """A broker may send a copy for each filter that fits, also for those of an old config."""
        for name, one in self._all.items():
            meant = not message.filters or self.filters[one.topic] in message.filters
            if meant and topic_matches_sub(one.topic, message.topic):
                yield name, one

    def reset_debounce(self) -> None:
        """Call it after a failed write, so that the message is taken when it comes again."""
        self._taken.clear()

    def admit(self, name: str, message: MqttMessage) -> Awaitable[None] | None:
        """Appends the task or observation, and returns its commit. None means it is skipped."""
        one, place, now = self._all[name], (name, message.topic), time.monotonic()
        if not message.payload or now - self._taken.get(place, -math.inf) < one.debounce:
            return None
        value, levels = None, message.topic.split("/")
        try:
            payload = decode_payload(message.payload)
        except HabitError:  # such as a camera's picture, which a condition may rule out
            if not one.wants({"topic": message.topic, "levels": levels}):
                return None
            raise
        with suppress(HabitError):
            value = json_of(payload)
        names = {"topic": message.topic, "levels": levels, "payload": payload, "value": value}
        if not one.wants(names):
            return None
        task, intake = parse(TaskIn, one.fields(names)), self._core.intake
        if one.kind == "observation":
            seen = {"topic": message.topic, "text": task.input, "subject": task.subject}
            durable: Awaitable[None] = intake.observation(Observed(agent=one.agent, **seen))
        else:
            reply = Reply(topic=one.answer_topic, bare=one.answer == "output")
            durable = intake.task(self._core.agents[one.agent], task, reply).durable
        self._taken[place] = now
        return durable
