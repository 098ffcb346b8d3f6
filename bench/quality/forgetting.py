"""Three cycles, each on other tools: what the first group has lost by the end."""

import argparse
import random
from functools import partial
from typing import Any

from common.harness import gain, stream_for
from common.lab import Row, Run, open_lab
from habitd.daemon.agent.payloads import Arm

GROUPS, ROWS_EACH, TEST_ROWS = 3, 300, 120


def measure(options: argparse.Namespace) -> dict[str, float]:
    stream = stream_for(options.data, "home", lambda one: one.calls_tools)
    run = Run.of(options, stream, "forgetting", ROWS_EACH, TEST_ROWS)
    rows = stream.rows("train")
    tools = sorted({row["expected"]["name"] for row in rows})
    random.Random(0).shuffle(tools)

    def group(number: int, among: list[Row]) -> list[Row]:
        return [row for row in among if row["expected"]["name"] in tools[number::GROUPS]]

    async def cycle(number: int) -> Any:
        before = f"group{number - 1}" if number else None
        async with open_lab(run, f"group{number}", anew=True, copy_of=before) as lab:
            await lab.teach(group(number, rows)[:ROWS_EACH])
            return await lab.train()

    async def score(number: int, arm: Arm) -> list[bool]:
        async with open_lab(run, f"group{number}") as lab:
            tests = group(0, run.stream.rows("test"))[: len(run.tests)]
            return await lab.score(tests, arm)

    cycles = [run.once(f"group{n}-cycle", partial(cycle, n)) for n in range(GROUPS)]
    figures: dict[str, float] = {"cycles_promoted": sum(one["promoted"] for one in cycles)}
    for arm, name in (("served", "forgetting"), ("adapter", "adapter_forgetting")):
        first, last = (
            run.scored(f"group{n}-{arm}", partial(score, n, arm)) for n in (0, GROUPS - 1)
        )
        figures |= {f"first_group_{arm}": sum(first) / len(first)} | gain(name, first, last)
    return figures
