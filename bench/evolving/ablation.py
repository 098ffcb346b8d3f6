"""The full method against trajectories with a use-only adapter, and without each of its parts."""

from functools import partial
from typing import Any

from evolving.lab import Run, lab
from harness import gain

ABILITIES = ("attribute", "select", "write", "maintain")
PLAIN, FULL = dict.fromkeys(ABILITIES, False), dict.fromkeys(ABILITIES, True)
STEPS = {"max_steps": 3}
STREAMED, REPLAYS = 60, 24


def measure(run: Run) -> dict[str, float]:
    """Where there is a database the agent takes steps, and has every ability; else its defaults."""
    steps, full = (STEPS, FULL) if run.stream.has_database else ({}, {})
    rows, tests = run.stream.rows("train", run.train_rows), run.tests

    async def train(name: str, keys: dict[str, Any]) -> Any:
        streamed = min(STREAMED, len(rows) // 2) if name == "full" else 0
        async with lab(run, name, anew=True, **steps, **keys) as one:
            await one.teach(rows[: len(rows) - streamed])
            if streamed:  # episodes, for there to be something to write about and to measure
                await one.learn(rows[-streamed:], reveal=True)
                await one.control.maintain(one.agent, REPLAYS)
            return await one.train() if run.passes else {"promoted": False}

    async def score(name: str, keys: dict[str, Any], arm: str = "served") -> list[bool]:
        async with lab(run, name, **steps, **keys) as one:
            return await one.score(tests, arm)

    async def score_unmaintained() -> list[bool]:
        async with lab(run, "unmaintained", copy_of="full", **steps, **full) as one:
            await one.agent.memory.current()
            for id, standing in [*one.agent.memory.catalogue.standings.items()]:
                if standing.by == "agent":
                    await one.control.tend(one.agent, id, "restore")
            return await one.score(tests)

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
