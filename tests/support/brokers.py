"""A real Mosquitto, a stricter front for it, and a sender that talks to it."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import asynccontextmanager, closing, suppress
from importlib.resources import files

import aiomqtt
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

from habitd.daemon.cli.demo.story import free_port


class Mosquitto:
    def __init__(self, folder):
        self.program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self.program:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("mosquitto is not installed")
        self.port, self.config = free_port(), folder / "mosquitto.conf"
        self.url = f"mqtt://127.0.0.1:{self.port}"
        advised = files("habitd").joinpath("systemd", "mosquitto.conf").read_text()
        self.config.write_text(f"{advised}listener {self.port} 127.0.0.1\nallow_anonymous true\n")

    def start(self):
        self.process = subprocess.Popen(
            [self.program, "-c", self.config], stderr=subprocess.DEVNULL
        )
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.02)
        pytest.fail("mosquitto did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()


class Strict:
    """A proxy that states limits in CONNACK, and hangs up on a client that passes one."""

    def __init__(self, port, limits):
        self.port, self.limits, self.faults, self.pings = port, limits, [], 0

    async def serve(self, reader, writer):
        broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", self.port)
        in_flight = set()
        replying = asyncio.create_task(self._reply(broker_reader, writer, in_flight))
        with closing(writer), closing(broker_writer):
            async for head, body in _packets(reader):
                if head >> 4 == PacketTypes.CONNECT and (reason := self._refusal(flags=body[7])):
                    writer.write(_packet(0x20, bytes([0, reason, 0])))
                    break
                if fault := self._fault(head, body, in_flight):
                    self.faults.append(fault)
                    break
                self.pings += head >> 4 == PacketTypes.PINGREQ
                broker_writer.write(_packet(head, body))
        replying.cancel()

    async def _reply(self, reader, writer, in_flight):
        async for head, body in _packets(reader):
            if head >> 4 == PacketTypes.CONNACK:
                stated = Properties(PacketTypes.CONNACK)
                for name, value in self.limits.items():
                    setattr(stated, name, value)
                writer.write(_packet(head, body[:2] + stated.pack()))
                continue
            if head >> 4 == PacketTypes.PUBACK:
                await asyncio.sleep(0.002)  # a client that does not wait for it runs ahead
                in_flight.discard(body[:2])
            writer.write(_packet(head, body))

    def _refusal(self, flags):
        if flags & 0x20 and not self.limits.get("RetainAvailable", 1):
            return 0x9A
        return 0x9B if flags >> 3 & 3 > self.limits.get("MaximumQoS", 2) else None

    def _fault(self, head, body, in_flight):
        used = {"MaximumPacketSize": len(_packet(head, body))}
        if head >> 4 == PacketTypes.PUBLISH:
            if qos := head >> 1 & 3:
                in_flight.add(body[2 + int.from_bytes(body[:2]) :][:2])
            used |= {"MaximumQoS": qos, "RetainAvailable": head & 1}
            used["ReceiveMaximum"] = len(in_flight)
        elif head >> 4 == PacketTypes.SUBSCRIBE:
            used["SubscriptionIdentifierAvailable"] = body[2] > 0
            used["WildcardSubscriptionAvailable"] = bool({*b"+#"} & {*body[5 + body[2] : -1]})
        return next((name for name in used if used[name] > self.limits.get(name, 2**28)), None)


@asynccontextmanager
async def strict(port, **limits):
    proxy = Strict(port, limits)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as server:
        proxy.url = f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield proxy


async def _packets(reader):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            start = await reader.readexactly(2)
            while start[-1] & 0x80:
                start += await reader.readexactly(1)
            yield start[0], await reader.readexactly(VariableByteIntegers.decode(start[1:])[0])


def _packet(head, body):
    return bytes([head]) + VariableByteIntegers.encode(len(body)) + body


class Sender:
    def __init__(self, client):
        self.client, self.unread = client, []

    async def send(self, topic, body, **options):
        payload = json.dumps(body) if isinstance(body, dict) else body
        await self.client.publish(f"habitd/{topic}", payload, qos=1, **options)

    async def message(self, topic, seconds=60):
        return await self.heard(f"habitd/{topic}", seconds)

    async def heard(self, topic, seconds=60):
        async with asyncio.timeout(seconds):
            while not (found := [m for m in self.unread if m.topic.value == topic]):
                self.unread.append(await anext(self.client.messages))
        self.unread.remove(found[0])
        return found[0]

    async def next(self, topic):
        return json.loads((await self.message(topic)).payload)

    async def ask(self, agent, text):
        await self.send(f"{agent}/task", text)
        await self.next(f"{agent}/receipt")
        return await self.next(f"{agent}/result")


@asynccontextmanager
async def sender(port, protocol=aiomqtt.ProtocolVersion.V5):
    async with aiomqtt.Client("127.0.0.1", port, protocol=protocol) as client:
        for topic in ("+/result", "+/receipt", "+/error", "+/note", "reply/me", "status"):
            await client.subscribe(f"habitd/{topic}", qos=1)
        yield Sender(client)
