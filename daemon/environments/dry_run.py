"""The agent's own tools, with nothing behind them: a valid call is noted, and that is all."""

from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager

from habitd.daemon.agent.forms import Invalid
from habitd.daemon.agent.practice.environment import Observation, Profile, Setting
from habitd.daemon.agent.repertoire import form_of
from habitd.daemon.agent.spec import Section
from habitd.daemon.environments.options import read_options
from habitd.store.errors import HabitError
from habitd.store.events import Call


class DryRun:
    def __init__(self, setting: Setting) -> None:
        self._tools, self._form, self._made = setting.tools, form_of(setting.tools), set[str]()

    async def describe(self) -> Profile:
        return Profile(text="Tools that a person's requests call for.", tools=self._tools)

    async def reset(self, world: str) -> Observation:
        self._made = set()
        return Observation()

    async def step(self, call: Call) -> Observation:
        try:
            made = self._form.check({"name": call.tool, "arguments": call.arguments})
        except Invalid as error:
            return Observation(text=str(error), failed=True)
        self._made.add(self._form.identity(made))
        return Observation()

    async def check(self) -> Set[str]:
        return self._made


@asynccontextmanager
async def open_dry_run(setting: Setting) -> AsyncIterator[DryRun]:
    read_options(setting, Section)
    if not setting.tools:
        raise HabitError("the agent has no tools")
    yield DryRun(setting)
