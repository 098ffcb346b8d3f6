"""How much longer than usual a live task takes, if an adapter is promoted or rolled back meanwhile.

Each new adapter is a copy of the one in service: cold, but with the same answers.
"""

import asyncio
import itertools
import shutil
import sys
import time
from collections.abc import Coroutine
from pathlib import Path
from statistics import median

from common import processes
from common.harness import Stream
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import TaskIn
from habitd.daemon.config.load import load
from habitd.daemon.learning.cycle import swap
from habitd.daemon.models.llama.context import KEPT
from habitd.daemon.server.app import Core
from habitd.store.events import Event

ROWS, SWAPS, GAP = 21, KEPT + 1, 0.05  # enough swaps for a rollback to find no cache


def measure(stream: Stream, data: Path) -> dict[str, float]:
    inputs = [row["input"] for row in stream.rows("test", ROWS)]
    with processes.scratch(stream, data) as path:
        return asyncio.run(_measure(path, stream.agent, inputs))


async def _measure(path: Path, name: str, inputs: list[str]) -> dict[str, float]:
    async with Core.open(load(path)) as core:
        agent = core.agents[name]
        if not agent.adapters.serving().adapter:
            sys.exit(f"{name} has no adapter in service, so there is none to swap")
        await core.warm_up()

        async def ask(input: str) -> float:
            await asyncio.sleep(GAP)
            start, receipt = time.perf_counter(), core.intake.task(agent, TaskIn(input=input))
            await receipt.durable
            await core.workers.finished(name, receipt.id)
            return time.perf_counter() - start

        first = {input: await ask(input) for input in inputs}
        typical = median(first.values())
        probes = sorted(first, key=lambda input: abs(first[input] - typical))[:2]
        rounds = [[await ask(input) for input in probes] for _ in range(5)]
        usual = itertools.cycle(zip(probes, map(median, zip(*rounds, strict=True)), strict=True))

        async def pause(change: Coroutine[None, None, object]) -> float:
            swapping, delays, swapped = asyncio.create_task(change), [], False
            while not swapped:  # so the last task is the first on the new adapter
                swapped, (input, seconds) = swapping.done(), next(usual)
                delays.append(await ask(input) - seconds)
            await swapping
            return max(delays)

        pauses = []
        for _ in range(SWAPS):
            gguf, events = _copy(agent, path.parent / "copy")
            pauses.append(await pause(swap(core.services, agent, gguf, *events)))
        for _ in range(SWAPS):
            pauses.append(await pause(core.scheduler.roll_back(agent)))
    return {"swap_ratio": max(pauses) / typical, "swap_pause_ms": 1000 * max(pauses)}


def _copy(agent: Agent, scratch: Path) -> tuple[str, list[Event]]:
    """The file of a new adapter, and the events that promote it."""
    serving, adapters = agent.adapters.serving(), agent.adapters.all()
    [original] = [adapter for adapter in adapters if adapter.id == serving.adapter]
    renamed = {"adapter": f"v{len(adapters) + 1}"}
    shutil.copytree(agent.adapters.home(original.id), scratch, dirs_exist_ok=True)
    agent.adapters.install(renamed["adapter"], scratch)
    thresholds = agent.adapters.thresholds(original.id)
    facts = filter(None, (original.trained, original.verdict, thresholds))
    return agent.adapters.gguf(renamed["adapter"]), [
        one.model_copy(update=renamed) for one in facts
    ]
