"""A task that is small enough for many GRPO updates on a CPU: press keys that are named in code."""

import itertools
import random
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from habitd.environments import WON, Call, Observation, Profile, ToolSpec
from habitd.store.events import Invention
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.store.records import Step

CODE = {"danger": "red", "calm": "blue", "go": "green", "slow": "yellow", "night": "black"}
KEYS = [*CODE.values()]
PRESS = ToolSpec(
    name="press", safe=True, parameters={"properties": {"key": {"enum": KEYS}}, "required": ["key"]}
)


def worlds() -> list[str]:
    """Each is named by its two or three code words. Their order is random, and fixed."""
    every = [" ".join(one) for n in (2, 3) for one in itertools.product(CODE, repeat=n)]
    return random.Random(0).sample(every, len(every))


def request(world: str) -> str:
    return f"Keys: {', '.join(world.split())}."


def keys_of(world: str) -> list[str]:
    return [CODE[word] for word in world.split()]


def task(seq: int, world: str, *, solved: bool) -> Memory:
    calls = (Call(tool=PRESS.name, arguments={"key": key}) for key in keys_of(world))
    steps = tuple(Step(call=call, result="ok") for call in calls) if solved else ()
    invention = Invention(world=world, way="quest")
    return Memory(seq, world, request(world), Text("Done."), steps=steps, invention=invention)


class Keypad:
    """The first wrong key ends the game."""

    async def describe(self) -> Profile:
        quests = {world: request(world) for world in worlds()}
        return Profile(text="A keypad.", tools=(PRESS,), worlds=quests)

    async def reset(self, world: str) -> Observation:
        self._left = keys_of(world)
        return Observation()

    async def step(self, call: Call) -> Observation:
        if call.arguments.get("key") != self._left[0]:
            return Observation(text="wrong", failed=True, done=True)
        del self._left[0]
        return Observation(text="ok", done=not self._left)

    async def check(self) -> set[str]:
        return {f"{len(self._left)} to go" if self._left else WON}


@asynccontextmanager
async def open_keypad(setting):
    yield Keypad()


def install(folder: Path) -> None:
    """Makes it known to this process, as a plug-in's package would."""
    (info := folder / "keypad-1.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Name: keypad\nVersion: 1\n")
    entry = f"[habitd.environments]\nkeypad = {__name__}:open_keypad\n"
    (info / "entry_points.txt").write_text(entry)
    sys.path.append(str(folder))
