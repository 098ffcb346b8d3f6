"""From no examples: wins in unseen TextWorld games of four commands, before and after practice."""

import argparse
import asyncio
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from common.harness import ResultCache, Stream, gain, share
from common.lab import Lab
from habitd.daemon.config.schema import Config
from habitd.daemon.evaluation.suite import EnvironmentEvalSet
from habitd.daemon.learning.jobs import PractiseJob
from habitd.daemon.server.app import Core
from habitd.daemon.tools.sandbox import Sandbox
from habitd.environments import Setting
from habitd.store.experience import NO_HOLDOUT

ROOMS, OBJECTS, QUEST = 4, 8, 4
GAMES, UNSEEN_SEEDS = 48, 100_000  # of each kind
MINUTES = 20.0
CONFIG = """
[agents.player]
instructions = "Play the text game: do what the task says."
max_steps = 7
max_output_tokens = 32
memories = 1
write = false
practice = { environment = "textworld", difficulty = 4, options = { games = "seen" } }
"""
ROWS = {  # what each plays the tests with, of the same practice: its adapter, and its memory
    "practised": (True, True),
    "memory": (False, True),
    "adapter": (True, False),
}


def make_games(out: Path) -> Stream:
    import textworld

    folder = out / f"games-{ROOMS}-{OBJECTS}-{QUEST}"
    for part, first in (("seen", 0), ("unseen", UNSEEN_SEEDS)):
        for seed in range(first, first + GAMES):
            options = textworld.GameOptions()
            options.nb_rooms, options.nb_objects, options.quest_length = ROOMS, OBJECTS, QUEST
            options.seeds, options.path = seed, str(folder / part / f"{seed}.z8")
            if not Path(options.path).exists():
                textworld.make(options)
    (folder / "config.toml").write_text(CONFIG)
    return Stream(folder, "player")


def open_unseen(stream: Stream, scratch: Path) -> Any:
    unseen = Setting(environment="textworld", options={"games": "unseen"}, folder=stream.folder)
    return Sandbox.open(unseen, scratch)


def measure(options: argparse.Namespace) -> dict[str, float]:
    """The adapter plays whatever the gate says of it."""
    stream, minutes = make_games(options.out), options.minutes or MINUTES
    cache, tests = ResultCache(options.out, stream, minutes), options.test_rows or GAMES

    def open_core(name: str) -> Any:
        table = stream.config | {"data_dir": cache.folder / name}
        return Core.open(Config.model_validate(table, context={"folder": stream.folder}))

    async def practise() -> Any:
        shutil.rmtree(cache.folder / "practised", ignore_errors=True)
        async with open_core("practised") as core:
            return await Lab(core, stream.agent).run(PractiseJob(minutes))

    async def score(name: str, adapter: str | None, memory: bool) -> list[bool]:
        async with open_core(name) as core, open_unseen(stream, core.folder.sandboxes) as sandbox:
            agent = core.agents[stream.agent]
            games = EnvironmentEvalSet(agent, sandbox, core.runtime.background, NO_HOLDOUT)
            served = replace(await agent.deployment(adapter), memory=memory)
            return [one.right for one in await games.run(served, [*sandbox.profile.worlds][:tests])]

    def once(name: str, work: Any) -> Any:
        return cache.once(name, lambda: asyncio.run(work()))

    won = {"before": once(f"before-{tests}", partial(score, "untaught", None, True))}
    practice = once("practice", practise)
    cycle = practice["cycle"]
    figures = share("before", won["before"]) | {
        "quests_solved": practice["tasks"]["ways"].get("quest", 0),
        "promoted": int(cycle["promoted"]),
        "steps": cycle["training"].get("steps", 0),
        "grpo_updates": (cycle["training"].get("reinforcement") or {}).get("updates", 0),
    }
    for row in [row for row in ROWS if row in (options.rows or ROWS)]:
        adapter, memory = ROWS[row]
        work = partial(score, "practised", cycle["adapter"] if adapter else None, memory)
        won[row] = once(f"{row}-{tests}", work)
        figures |= share(row, won[row]) | gain(f"{row}_gain", won[row], won["before"])
    if {"practised", "adapter"} <= won.keys():
        figures |= gain("experience_gain", won["practised"], won["adapter"])
    return figures
