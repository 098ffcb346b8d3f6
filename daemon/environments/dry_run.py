"""The agent's own tools, with nothing behind them: a valid call is only recorded."""

from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager

from habitd.daemon.config.agent import Setting
from habitd.daemon.config.section import Section
from habitd.daemon.environments.options import read_options
from habitd.daemon.outputs.actions import tool_format
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.tools.environment import Observation, Profile
from habitd.store.errors import HabitError
from habitd.store.outputs import Calls
from habitd.store.records import Call


class DryRun:
    def __init__(self, setting: Setting) -> None:
        self._tools, self._format = setting.tools, tool_format(setting.tools)
        self._made = set[str]()

    async def describe(self) -> Profile:
        return Profile(text="Tools that a person's requests call for.", tools=self._tools)

    async def reset(self, world: str) -> Observation:
        self._made = set()
        return Observation()

    async def step(self, call: Call) -> Observation:
        try:
            made = self._format.check(Calls((call,)))
        except Invalid as error:
            return Observation(text=str(error), failed=True)
        self._made.add(made.identity)
        return Observation()

    async def check(self) -> Set[str]:
        return self._made


@asynccontextmanager
async def open_dry_run(setting: Setting) -> AsyncIterator[DryRun]:
    read_options(setting, Section)
    if not setting.tools:
        raise HabitError("the agent has no tools")
    yield DryRun(setting)
