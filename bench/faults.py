"""Kills the daemon, its workers, its trainer or Mosquitto under load, and counts what is lost."""

import argparse
import asyncio
import itertools
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import psutil

from common.harness import print_tables
from habitd.daemon.background import running
from habitd.store.backup import entries
from habitd.store.errors import HabitError
from habitd.store.reader import Reader
from habitd.store.verify import verify
from reliability.audit import audit
from reliability.sender import Sender
from reliability.testbed import TIMEOUT, Testbed

FAULTS = [
    *(("daemon", moment) for moment in ("ingest", "training", "promotion", "recovery")),
    *(("worker", moment) for moment in ("ingest", "promotion")),
    ("trainer", "training"),
    ("mosquitto", "ingest"),
    *(("worker", moment) for moment in ("ingest", "training")),
    *(("mosquitto", moment) for moment in ("ingest", "promotion")),
]
BURST, MOST_PENDING, GRADED = 8, 100, 0.4


async def measure(testbed: Testbed, kills: int, seed: int, *, real: bool) -> dict[str, int]:
    rng, sender, done = random.Random(seed), Sender(testbed.broker.port), Counter[str]()
    async with running(sender.run()):
        async with running(_load(sender, random.Random(seed), real)), running(_cycles(testbed)):
            while (count := done.total()) < kills:
                victim, moment = FAULTS[count % len(FAULTS)]
                await testbed.healthy()
                await _await_moment(testbed, moment, rng)
                if await _kill(testbed, victim, rng):
                    done[f"{victim}_killed_in_{moment}"] += 1
                    print(f"{count + 1}: {victim}, in {moment}", file=sys.stderr)
        await testbed.healthy()
        with closing(Reader(testbed.folder.log)) as reader, suppress(TimeoutError):
            agents = ("talker", "learner", "buyer")
            await _until(lambda: not sender.pending)
            await _until(lambda: not any(reader.waiting(agent, 1) for agent in agents))
            await _until(lambda: not reader.unsent(1))
    figures = audit(sender, entries(testbed.folder), testbed.orders.read_text().split())
    if problems := verify(testbed.folder).problems:
        print(*problems, sep="\n", file=sys.stderr)
    whole = not problems
    return (
        figures | {"unreceipted": len(sender.pending), "verify": int(whole), "kills": kills} | done
    )


async def _load(sender: Sender, rng: random.Random, real: bool) -> None:
    """Sends tasks and feedback in bursts, as the trainer is paused while the model decodes."""
    numbers, ungraded = itertools.count(), list[str]()
    while True:
        await asyncio.sleep(rng.uniform(0, 12 if real else 1.5))
        for _ in range(rng.randint(1, 3 if real else BURST) * (len(sender.pending) < MOST_PENDING)):
            id, agent = f"t{next(numbers)}", rng.choice(["talker", "learner", "buyer"][: 3 - real])
            text = f"order {id} now" if agent == "buyer" else f"say something about {id}"
            sender.send(agent, "task", id=id, input=text)
            ungraded += [id] * (agent == "talker" and rng.random() < GRADED)
        for id in [id for id in ungraded if ("talker", "task", id) in sender.receipted]:
            ungraded.remove(id)
            sender.send("talker", "feedback", id=id, expected=f"this is {id}")


async def _cycles(testbed: Testbed) -> None:
    while True:
        with suppress(HabitError):  # it is down, or busy with the gate that was interrupted
            await testbed.retrain()
        await asyncio.sleep(0.5)


async def _await_moment(testbed: Testbed, moment: str, rng: random.Random) -> None:
    if moment in ("training", "promotion"):
        await _until(lambda: testbed.children("trainer"))
    if moment == "promotion":  # installing its files, the gate and the swap follow its end
        await _until(lambda: not testbed.children("trainer"))
    if moment == "recovery":
        await _kill(testbed, "daemon", rng)
    longest = {"ingest": 2, "training": 0.5, "promotion": 0.3, "recovery": 3}[moment]
    await asyncio.sleep(longest * rng.random() ** (2 if moment == "promotion" else 1))


async def _kill(testbed: Testbed, victim: str, rng: random.Random) -> bool:
    """Kills a process, and restarts it if systemd would. False if there was none to kill."""
    if victim == "daemon":
        orphans = testbed.daemon.children()
        testbed.daemon.kill()
        testbed.daemon.wait()
        testbed.start_daemon()
        await asyncio.to_thread(psutil.wait_procs, orphans, 0.5)
        for orphan in orphans:
            with suppress(psutil.NoSuchProcess):
                orphan.kill()
    elif victim == "mosquitto":
        testbed.broker.kill()
        await asyncio.sleep(rng.random())
        testbed.broker.start()
    else:
        try:
            rng.choice(testbed.children(victim)).kill()
        except (IndexError, psutil.NoSuchProcess):
            return False
    return True


async def _until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(TIMEOUT):
        while not condition():
            await asyncio.sleep(0.01)


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("data", nargs="?", help="unused: the load is made up")
    command.add_argument("--kills", type=int, default=200)
    command.add_argument("--real", action="store_true", help="the default model and its trainer")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--json", action="store_true", help="print one object of named figures")
    options = command.parse_args()
    with (
        tempfile.TemporaryDirectory() as root,
        Testbed(Path(root), real=options.real, buying=not options.real) as testbed,
    ):
        figures = asyncio.run(measure(testbed, options.kills, options.seed, real=options.real))
    print(json.dumps(figures)) if options.json else print_tables({"faults": figures})
    faults = [figures[name] for name in ("lost", "repeated", "unpromoted", "unreceipted")]
    sys.exit(any(faults) or not figures["verify"])


if __name__ == "__main__":
    main()
