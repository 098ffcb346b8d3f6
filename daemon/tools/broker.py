"""An MQTT client that keeps to the limits in the broker's CONNACK, which only MQTT 5 states."""

from dataclasses import dataclass
from typing import Any

import aiomqtt
from paho.mqtt.properties import Properties

from habitd.daemon.config.network import Mqtt
from habitd.store.errors import TooLarge

MOST_IN_FLIGHT = 20  # of our messages; paho walks through them all at each acknowledgement


@dataclass(frozen=True)
class Limits:
    """What a broker takes. paho itself keeps to its Server Keep Alive."""

    receive_maximum: int
    qos: int
    packet_size: int
    retains: bool
    wildcards: bool
    identifiers: bool

    @classmethod
    def of(cls, connack: Properties | None) -> "Limits":
        return cls(
            receive_maximum=getattr(connack, "ReceiveMaximum", 0xFFFF),
            qos=getattr(connack, "MaximumQoS", 2),
            packet_size=getattr(connack, "MaximumPacketSize", 2**28),
            retains=bool(getattr(connack, "RetainAvailable", True)),
            wildcards=bool(getattr(connack, "WildcardSubscriptionAvailable", True)),
            identifiers=bool(getattr(connack, "SubscriptionIdentifierAvailable", True)),
        )


class BrokerClient(aiomqtt.Client):
    """Publishes at the highest QoS that the broker has, and retains only if it can."""

    limits = Limits.of(None)

    def __init__(self, settings: Mqtt, **options: Any) -> None:
        protocol = aiomqtt.ProtocolVersion.V5 if settings.version_5 else None
        super().__init__(**settings.address, protocol=protocol, **options)

    def _on_connect(  # type: ignore[override]
        self, client: Any, userdata: Any, flags: Any, reason: Any, connack: Properties | None
    ) -> None:
        self.limits = Limits.of(connack)
        # paho's own setter refuses once it is connected.
        client._max_inflight_messages = min(self.limits.receive_maximum, MOST_IN_FLIGHT)
        super()._on_connect(client, userdata, flags, reason, connack)

    async def publish(  # type: ignore[override]
        self,
        topic: str,
        payload: str,
        qos: int,
        *,
        retain: bool = False,
        properties: Properties | None = None,
        timeout: float | None = None,
    ) -> None:
        """Raises TooLarge for a message that the broker would hang up on."""
        self.check_size(topic, payload, properties)
        qos, retain = min(qos, self.limits.qos), retain and self.limits.retains
        await super().publish(topic, payload, qos, retain, properties, timeout=timeout)

    def publish_nowait(self, topic: str, payload: str) -> None:
        self.check_size(topic, payload)
        self._client.publish(topic, payload, qos=min(1, self.limits.qos))

    def check_size(self, topic: str, payload: str, properties: Properties | None = None) -> None:
        packed = len(properties.pack()) if properties else 1  # type: ignore[no-untyped-call]
        body = 2 + len(topic.encode()) + 2 + packed + len(payload.encode())
        if (size := 1 + (body.bit_length() + 6) // 7 + body) > self.limits.packet_size:
            raise TooLarge(
                f"it takes {size} bytes, and the broker's Maximum Packet Size is "
                f"{self.limits.packet_size}"
            )
