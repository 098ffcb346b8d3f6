"""Runs an environment within time limits, and records its calls and facts as a trace."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TypeAlias, TypeVar

from habitd.daemon.config.agent import Setting
from habitd.daemon.text import storable, unknown
from habitd.daemon.tools.environment import GROUP, WON, Environment, Observation, Profile
from habitd.store.errors import HabitError
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from habitd.store.records import Call, Step

T = TypeVar("T")
Facts: TypeAlias = frozenset[str]

SECONDS = 120  # for anything that an environment is asked


@dataclass(frozen=True)
class Trace:
    """Calls, and the facts before the first and after each."""

    states: tuple[Facts, ...]
    steps: tuple[Step, ...] = ()

    @property
    def calls(self) -> list[Call]:
        return [step.call for step in self.steps]

    @property
    def goal(self) -> Facts:
        return frozenset([WON]) if WON in self.states[-1] else self.states[-1] - self.states[0]

    @property
    def sound(self) -> bool:
        return bool(self.goal) and not any(step.failed for step in self.steps)

    def is_matched_by(self, facts: Facts) -> bool:
        """Whether the goal holds with nothing undone: turning on every lamp is no solution."""
        start, end = self.states[0], self.states[-1]
        return self.goal <= facts and (WON in self.goal or start & end <= facts)

    def then(self, step: Step, facts: Facts) -> "Trace":
        return Trace((*self.states, facts), (*self.steps, step))


class Sandbox:
    """Whatever goes wrong inside a plug-in is a HabitError that names it."""

    def __init__(self, name: str, environment: Environment, profile: Profile) -> None:
        self.name, self.profile, self._environment = name, profile, environment
        self.trace, self.seen = Trace((frozenset(),)), Observation()
        self.lock = asyncio.Lock()  # for an episode, where several could be under way

    @classmethod
    @asynccontextmanager
    async def open(cls, setting: Setting, under: Path) -> AsyncIterator["Sandbox"]:
        name, installed = setting.environment, entry_points(group=GROUP)
        if name not in installed.names:
            raise HabitError(unknown("environment", name, installed.names))
        async with AsyncExitStack() as stack:
            under.mkdir(exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=under))
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)

            async def start() -> Sandbox:
                opener = await asyncio.to_thread(installed[name].load)
                opening = opener(setting.model_copy(update={"scratch": scratch}))
                environment: Environment = await stack.enter_async_context(opening)
                return cls(name, environment, Profile.model_validate(await environment.describe()))

            yield await _guarded(name, start())

    @property
    def held_out(self) -> dict[str, str]:
        """The worlds whose quests validate an adapter. Practice never enters them."""
        worlds = self.profile.worlds.items()
        return {
            name: quest for name, quest in worlds if quest and split_hash(quest) < HELD_OUT_SHARE
        }

    async def reset(self, world: str) -> None:
        if world not in self.profile.worlds:
            raise HabitError(f"environment {self.name} no longer has the world {world}")
        self.seen = await _guarded(self.name, self._environment.reset(world))
        self.trace = Trace((await self._facts(),))

    async def step(self, call: Call, *, trial: bool = False) -> Step:
        await asyncio.sleep(0)  # a plug-in may never yield, and live tasks go first
        if any(tool.name == call.tool for tool in self.profile.tools):
            self.seen = await _guarded(self.name, self._environment.step(call))
        else:
            self.seen = Observation(text=f"{call.tool} does not work here", failed=True)
        step = Step(
            call=call, result=storable(self.seen.text), failed=self.seen.failed, trial=trial
        )
        self.trace = self.trace.then(step, await self._facts())
        return step

    async def replay(self, world: str, calls: Sequence[Call]) -> Trace:
        """Resets the world and makes the calls, until one fails or ends the episode."""
        await self.reset(world)
        for call in calls:
            if (await self.step(call)).failed or self.seen.done:
                break
        return self.trace

    async def _facts(self) -> Facts:
        return frozenset(await _guarded(self.name, self._environment.check()))


async def _guarded(name: str, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(SECONDS):
            return await work
    except TimeoutError:
        raise HabitError(f"environment {name} gave no answer in {SECONDS} seconds") from None
    except Exception as error:
        cause = str(error) if isinstance(error, HabitError) else f"{type(error).__name__}: {error}"
        raise HabitError(f"environment {name}: {cause}") from error
