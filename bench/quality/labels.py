"""Whether a judge tells a quest's next command from another that works: the model, and a mentor."""

import argparse
import asyncio
import json
import random
from collections.abc import Sequence
from typing import Any

from common.harness import ResultCache, Stream, gain, share
from habitd.daemon.agent.advisors import Advisor, LocalAdvisor
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.rollout import Label, judged
from habitd.daemon.config.schema import Config
from habitd.daemon.server.app import Core
from habitd.environments import Call
from habitd.store.records import Step
from quality.game_practice import make_games, open_unseen
from quality.mentor_server import mentor_table

MENTOR, GAMES = "HuggingFaceTB/SmolLM2-1.7B-Instruct", 16

Case = tuple[str, Sequence[Step], bool]  # the quest, its steps so far, and whether the last is good


def act(command: str) -> Call:
    return Call(tool="act", arguments={"command": command})


async def cases(stream: Stream, sandbox: Any, games: int) -> list[Case]:
    """For each game, at a random place: the solution's next command, and a stray one."""
    found, rng = list[Case](), random.Random(0)
    for world, quest in [*sandbox.profile.worlds.items()][:games]:
        made = json.loads((stream.folder / "unseen" / f"{world}.json").read_text())
        solution = [*map(act, made["metadata"]["walkthrough"])]
        *before, right = solution[: rng.randrange(1, len(solution))]
        await sandbox.replay(world, before)
        strays = [one.call for one in sandbox.seen.options if one.call not in solution]
        for call in (right, rng.choice(strays)) if strays else ():
            found.append(
                (quest, (await sandbox.replay(world, [*before, call])).steps, call == right)
            )
    return found


def measure(options: argparse.Namespace) -> dict[str, float]:
    stream, games = make_games(options.out), options.test_rows or GAMES
    model = options.mentor or MENTOR
    cache = ResultCache(options.out, stream, ("labels", games, model))

    async def label(mentor: dict[str, Any]) -> list[tuple[Label, bool]]:
        table = stream.config | {"data_dir": cache.data, **mentor}
        async with (
            Core.open(Config.model_validate(table, context={"folder": stream.folder})) as core,
            open_unseen(stream, core.folder.sandboxes) as sandbox,
            core.services.mentors.open_for_practice(stream.agent) as larger,
        ):
            local = Actor(core.agents[stream.agent].prompter, core.runtime.background)
            judge: Advisor = larger or LocalAdvisor(local)
            return [
                (await judged(judge, quest, steps, (), solved=False), good)
                for quest, steps, good in await cases(stream, sandbox, games)
            ]

    def by_mentor() -> Any:
        with mentor_table(model) as mentor:
            return asyncio.run(label(mentor))

    said = {"local": cache.once("local", lambda: asyncio.run(label({})))}
    said["mentor"] = cache.once("mentor", by_mentor)
    right = {judge: [label == good for label, good in pairs] for judge, pairs in said.items()}
    figures = gain("mentor_gain", right["mentor"], right["local"]) | {"steps": len(right["local"])}
    for judge, pairs in said.items():
        figures |= share(judge, right[judge])
        figures[f"{judge}_said_good"] = sum(label is True for label, _ in pairs)
        figures[f"{judge}_masked"] = sum(label is None for label, _ in pairs)
    return figures
