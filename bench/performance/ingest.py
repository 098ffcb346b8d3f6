"""Tasks stored and receipted a second, beside a bare paho loop that commits, then acknowledges.

Each side is frozen while the broker fills its queue, so that the sender's pace is not timed.
"""

import json
import sqlite3
import sys
import tempfile
import threading
import time
from pathlib import Path
from select import select
from statistics import median

import paho.mqtt.client as paho
import psutil
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from common import processes
from common.harness import Stream
from habitd.daemon.server.mqtt.connection import WINDOW

EVENTS, ROUNDS = 10_000, 3
PEERS = ("mqtt3", "mqtt5", "receipting")  # the last shows what paho alone makes receipts cost


def measure(stream: Stream, data: Path) -> dict[str, float]:
    inputs = [row["input"] for row in stream.rows("train", EVENTS)]
    tasks = [
        json.dumps({"id": f"flood-{n}", "input": f"{inputs[n % len(inputs)]} {n}"})
        for n in range(EVENTS)
    ]
    ours, theirs = [], {peer: [] for peer in PEERS}
    for _ in range(ROUNDS):
        with processes.daemon(stream, data) as daemon:
            ours.append(_drain(daemon.process, daemon.broker, stream.agent, tasks, EVENTS))
        for peer, rates in theirs.items():
            with processes.mosquitto() as broker, tempfile.TemporaryDirectory() as folder:
                command = (sys.executable, "-m", __name__, broker, peer, stream.agent, folder)
                with processes.running(*command, ready=Path(folder, "ready").exists) as bare:
                    receipts = EVENTS if peer == "receipting" else 1
                    rates.append(_drain(bare, broker, stream.agent, tasks, receipts))
    rate, (mqtt3, mqtt5, receipting) = median(ours), map(median, theirs.values())
    return {
        "ingest_ratio": rate / max(mqtt3, mqtt5),
        "ingest_rate": rate,
        "peer_ingest_rate": max(mqtt3, mqtt5),
        "receipting_peer_ingest_rate": receipting,
    }


def _drain(side: psutil.Popen, broker: int, agent: str, tasks: list[str], receipts: int) -> float:
    heard, done = [], threading.Event()

    def count(payload: bytes) -> None:
        heard.append(payload)
        if len(heard) == receipts:
            done.set()

    sender = processes.client(broker, f"habitd/{agent}/receipt", count)
    side.suspend()
    [sender.publish(f"habitd/{agent}/task", task, qos=1) for task in tasks][-1].wait_for_publish()
    start = time.perf_counter()
    side.resume()
    if not done.wait(processes.TIMEOUT):
        sys.exit(f"only {len(heard)} of {receipts} receipts came")
    sender.disconnect()
    return len(tasks) / (time.perf_counter() - start)


def _bare(broker: int, peer: str, agent: str, folder: Path) -> None:
    """The bare loop. Unless it is the receipting peer, it sends one receipt, at the very end."""
    protocol = paho.MQTTv311 if peer == "mqtt3" else paho.MQTTv5
    db, batch, stored = sqlite3.connect(folder / "bare.sqlite"), [], 0
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE e (t, p)")
    mqtt = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=protocol, manual_ack=True)
    mqtt.max_inflight_messages_set(0)
    mqtt.on_message = lambda _client, _data, message: batch.append(message)
    mqtt.on_subscribe = lambda *_: (folder / "ready").touch()
    window = Properties(PacketTypes.CONNECT)
    window.ReceiveMaximum = WINDOW
    properties = window if protocol == paho.MQTTv5 else None
    mqtt.connect("127.0.0.1", broker, keepalive=processes.TIMEOUT, properties=properties)
    processes.no_delay(mqtt)
    mqtt.subscribe(f"habitd/{agent}/task", qos=1)
    while stored < EVENTS:
        mqtt.loop()
        while len(batch) < WINDOW and select([mqtt.socket()], [], [], 0)[0]:
            mqtt.loop_read()
        with db:
            db.executemany("INSERT INTO e VALUES (?, ?)", [(m.topic, m.payload) for m in batch])
        for message in batch:
            if peer == "receipting":
                mqtt.publish(f"habitd/{agent}/receipt", "{}", qos=1)
            mqtt.ack(message.mid, message.qos)
        stored += len(batch)
        batch.clear()
    if peer != "receipting":
        mqtt.publish(f"habitd/{agent}/receipt")
    mqtt.loop_forever()


if __name__ == "__main__":
    _bare(int(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4]))
