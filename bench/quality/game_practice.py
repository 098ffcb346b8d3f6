"""From no examples: wins in unseen TextWorld games, with each part of practice on or off."""

import argparse
import asyncio
import shutil
from pathlib import Path
from typing import Any

from common.harness import ResultCache, Stream, gain
from common.lab import Lab
from habitd.daemon.config.agent import Practice
from habitd.daemon.config.schema import Config
from habitd.daemon.evaluation.suite import EnvironmentEvalSet
from habitd.daemon.learning.jobs import PractiseJob
from habitd.daemon.server.app import Core
from habitd.daemon.tools.sandbox import Sandbox
from habitd.environments import Setting
from habitd.store.experience import NO_HOLDOUT

ROOMS, OBJECTS, QUEST = 3, 6, 2
UNSEEN_SEEDS = 100_000
ROWS = {  # navigate, attribute
    "questioning": (False, False),
    "navigating": (True, False),
    "attributing": (False, True),
    "all_three": (True, True),
}
CONFIG = """
[train]
reinforce_share = 0.4  # twice the default: the rows differ in this stage alone

[agents.player]
instructions = "Play the text game: do what the task says."
max_steps = 5
max_output_tokens = 32
memories = 1
write = false
practice = { environment = "textworld", options = { games = "seen" } }
"""


def make_games(out: Path, seen: int, unseen: int) -> Stream:
    import textworld

    folder = out / f"games-{ROOMS}-{OBJECTS}-{QUEST}-{seen}-{unseen}"
    for part, seeds in (
        ("seen", range(seen)),
        ("unseen", range(UNSEEN_SEEDS, UNSEEN_SEEDS + unseen)),
    ):
        for seed in seeds:
            options = textworld.GameOptions()
            options.nb_rooms, options.nb_objects, options.quest_length = ROOMS, OBJECTS, QUEST
            options.seeds, options.path = seed, str(folder / part / f"{seed}.z8")
            if not Path(options.path).exists():
                textworld.make(options)
    (folder / "config.toml").write_text(CONFIG)
    return Stream(folder, "player")


def measure(options: argparse.Namespace) -> dict[str, float]:
    out, minutes = options.out, options.minutes or 20
    stream = make_games(out, 120, options.test_rows or 60)
    rows = [row for row in ROWS if row in (options.rows or ROWS)]
    cache = ResultCache(out, stream, (stream.folder.name, minutes))

    def open_core(row: str) -> Any:
        table = stream.config | {"data_dir": cache.folder / row}
        switches = zip(("navigate", "attribute"), ROWS.get(row, ()), strict=False)
        table["agents"][stream.agent]["practice"] |= dict(switches)
        return Core.open(Config.model_validate(table, context={"folder": stream.folder}))

    async def practise(row: str) -> Any:
        shutil.rmtree(cache.folder / row, ignore_errors=True)
        async with open_core(row) as core:
            return (await Lab(core, stream.agent).run(PractiseJob(minutes)))["cycle"]

    async def score(row: str) -> list[bool]:
        unseen = Setting(environment="textworld", options={"games": "unseen"}, folder=stream.folder)
        async with open_core(row) as core, Sandbox.open(unseen, core.folder.sandboxes) as sandbox:
            agent = core.agents[stream.agent]
            games = EnvironmentEvalSet(agent, sandbox, core.runtime.background, NO_HOLDOUT)
            served = await agent.deployment(agent.adapters.serving().adapter)
            return [trial.right for trial in await games.run(served, [*sandbox.profile.worlds])]

    def once(name: str, work: Any, row: str) -> Any:
        return cache.once(f"{row}-{name}", lambda: asyncio.run(work(row)))

    figures, won = {}, {"before": once("won", score, "before")}
    for row in rows:
        cycle = once("cycle", practise, row)
        figures[f"{row}_promoted"] = int(cycle["promoted"])
        grpo = cycle["training"].get("reinforcement") or {}
        figures[f"{row}_updates"] = grpo.get("updates", 0)
        won[row] = once("won", score, row)
        if ROWS[row] == (Practice().navigate, Practice().attribute):
            figures |= gain("textworld_gain", won[row], won["before"])
        if row != "questioning" and "questioning" in won:
            figures |= gain(f"{row}_gain", won[row], won["questioning"])
    return figures | {row: sum(games) / len(games) for row, games in won.items()}
