"""The full method against trajectories with a use-only adapter, and without each of its cache."""

from functools import partial
from typing import Any

from common.harness import gain
from common.lab import Run, open_lab
from habitd.daemon.agent.payloads import Arm

ABILITIES = ("attribute", "select", "write", "maintain")
PLAIN, FULL = dict.fromkeys(ABILITIES, False), dict.fromkeys(ABILITIES, True)
STEPS = {"max_steps": 3}
STREAMED, REPLAYS = 60, 24


def measure(run: Run) -> dict[str, float]:
    """An agent with a database takes steps and has every ability. Any other has its defaults."""
    steps, full = (STEPS, FULL) if run.stream.has_database else ({}, {})
    rows, tests = run.stream.rows("train", run.train_rows), run.tests

    async def train(name: str, keys: dict[str, Any]) -> Any:
        streamed = min(STREAMED, len(rows) // 2) if name == "full" else 0
        async with open_lab(run, name, anew=True, **steps, **keys) as lab:
            await lab.teach(rows[: len(rows) - streamed])
            if streamed:  # episodes, for there to be something to write about and to measure
                await lab.learn(rows[-streamed:], reveal=True)
                await lab.maintain(REPLAYS)
            return await lab.train() if run.passes else {"promoted": False}

    async def score(name: str, keys: dict[str, Any], arm: Arm = "served") -> list[bool]:
        async with open_lab(run, name, **steps, **keys) as lab:
            return await lab.score(tests, arm)

    async def score_unmaintained() -> list[bool]:
        async with open_lab(run, "unmaintained", copy_of="full", **steps, **full) as lab:
            await lab.agent.memory.current()
            for id, standing in [*lab.agent.memory.catalogue.standings.items()]:
                if standing.by == "agent":
                    await lab.restore(id)
            return await lab.score(tests)

    figures, right = {}, {}
    for name, keys in (("full", full), ("plain", PLAIN)):
        cycle = run.once(f"{name}-cycle", partial(train, name, keys))
        figures[f"{name}_promoted"] = int(cycle["promoted"])
        right[name] = run.scored(name, partial(score, name, keys))
        if name == "full" and run.stream.has_database:
            without = {
                "attribution": partial(score, name, full | {"attribute": False}),
                "selection": partial(score, name, full | {"select": False}),
                "writing": partial(score, name, full | {"write": False}),
                "maintenance": score_unmaintained,
                "slow_loop": partial(score, name, full, "memory"),
            }
            for part, work in without.items():
                right[f"no_{part}"] = run.scored(f"no_{part}", work)
                figures |= gain(f"{part}_gain", right["full"], right[f"no_{part}"])
    figures |= {name: sum(scores) / len(scores) for name, scores in right.items()}
    return figures | gain("full_gain", right["full"], right["plain"])
