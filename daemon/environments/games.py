"""A folder of TextWorld games, as `tw-make` writes them. Each is a world with a quest."""

import asyncio
import re
import warnings
from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from habitd.daemon.config.agent import Setting
from habitd.daemon.config.section import ConfigPath, Section
from habitd.daemon.environments.options import read_options
from habitd.daemon.text import read_json
from habitd.daemon.tools.environment import WON, Observation, Option, Profile
from habitd.store.errors import HabitError
from habitd.store.records import Call, ToolSpec

ACT = ToolSpec(
    name="act",
    description='One command of a text game, such as "go east" or "take key from box".',
    parameters={"properties": {"command": {"type": "string"}}, "required": ["command"]},
)
LONGEST_COMMAND = 120
IDLE = ("examine", "inventory", "look")  # they change nothing, so they are no options


class GameOptions(Section):
    games: ConfigPath


class Games:
    def __init__(self, folder: Path) -> None:
        self._folder, self._world = folder, ""
        self._game: Any = None
        self._state: Any = None

    def close(self) -> None:
        if self._game:
            self._game.close()

    async def describe(self) -> Profile:
        worlds = await asyncio.to_thread(self._quests)
        return Profile(text="A text game.", tools=(ACT,), worlds=worlds)

    async def reset(self, world: str) -> Observation:
        if world != self._world:
            self.close()
            self._game, self._world = await asyncio.to_thread(self._start, world), world
        self._state = self._game.reset()
        return self._observe(self._room())

    async def step(self, call: Call) -> Observation:
        command, before = " ".join(str(call.arguments.get("command")).split()), await self.check()
        # The interpreter also chains commands, and has some of its own that write files.
        verb = command.partition(" ")[0].lower()
        plain = re.fullmatch(r"[\w' -]+", command, re.ASCII)
        chained = re.search(r"(?i)\bthen\b", command) or len(command) > LONGEST_COMMAND
        if not plain or chained or verb not in self._state.verbs:
            return self._observe(f"Give one command: {', '.join(self._state.verbs)}.", failed=True)
        self._state = self._game.step(command)[0]
        changed = await self.check() != before
        if verb == "look" or (verb == "go" and changed):
            return self._observe(self._room())
        reply = self._state.feedback.strip().partition("\n")[0]
        return self._observe(reply, failed=not changed and verb not in IDLE)

    async def check(self) -> Set[str]:
        return {*map(str, self._state.facts), *([WON] if self._state.won else [])}

    def _quests(self) -> dict[str, str | None]:
        quests: dict[str, str | None] = {}
        for game in sorted(self._folder.glob("*.z8")):
            made = read_json(game.with_suffix(".json"))
            if not isinstance(made, dict) or not isinstance(made.get("objective"), str):
                raise HabitError(f"{game.with_suffix('.json')} is not from TextWorld")
            quests[game.stem] = made["objective"].strip() or None
        if not quests:
            raise HabitError(f"{self._folder} holds no .z8 game: `tw-make` writes them")
        return quests

    def _start(self, world: str) -> Any:
        import textworld

        wanted = ("admissible_commands", "description", "facts", "lost", "verbs", "won")
        infos = textworld.EnvInfos(**dict.fromkeys(wanted, True))
        warnings.filterwarnings("ignore", "Game .* is not fully supported")  # said of every one
        return textworld.start(str(self._folder / f"{world}.z8"), infos)

    def _room(self) -> str:
        """Describes the room in one line: the game's own text would be most of training's cost."""
        title = re.search(r"-= (.*?) =-", self._state.description)
        possible = [command.partition(" ") for command in self._state.admissible_commands]
        things, exits = (
            ", ".join(rest for said, _, rest in possible if said == verb) or "none"
            for verb in ("examine", "go")
        )
        return f"{title[1] if title else 'A room'}. Things: {things}. Exits: {exits}."

    def _observe(self, text: str, *, failed: bool = False) -> Observation:
        options = tuple(
            Option(call=Call(tool=ACT.name, arguments={"command": command}), wording=command)
            for command in self._state.admissible_commands
            if not command.startswith(IDLE)
        )
        done = self._state.won or self._state.lost
        return Observation(text=text, failed=failed, done=done, options=options)


@asynccontextmanager
async def open_games(setting: Setting) -> AsyncIterator[Games]:
    if not find_spec("textworld"):
        raise HabitError("TextWorld is not installed: pip install 'habitd[textworld]'")
    with closing(Games(read_options(setting, GameOptions).games)) as games:
        yield games
