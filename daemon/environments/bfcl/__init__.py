"""BFCL's multi-turn tasks. Each is a world, with its first request as the quest."""

import asyncio
from collections.abc import AsyncIterator, Sequence, Set
from contextlib import asynccontextmanager

from pydantic import Field

from habitd.daemon.config.agent import Setting
from habitd.daemon.config.section import Section
from habitd.daemon.environments.bfcl.backend import Backend
from habitd.daemon.environments.bfcl.tasks import Api, Task, Turn, read_tasks, read_tools
from habitd.daemon.environments.options import read_options
from habitd.daemon.text import unknown
from habitd.daemon.tools.environment import WON, Observation, Profile
from habitd.store.errors import HabitError
from habitd.store.records import Call


class BfclOptions(Section):
    apis: tuple[Api, ...] = Field(min_length=1)
    without: tuple[str, ...] = ()  # ids of tasks


class Bfcl:
    def __init__(self, options: BfclOptions) -> None:
        listed = [(api, tool) for api in dict.fromkeys(options.apis) for tool in read_tools(api)]
        self._tools = tuple(tool for _, tool in listed)
        self._owners: dict[str, str] = {tool.name: api for api, tool in listed}
        every = {task.id: task for task in read_tasks()}
        if absent := {*options.without} - every.keys():
            raise HabitError(f"practice.options: {unknown('task', min(absent), every)}")
        self.tasks = {
            id: task
            for id, task in every.items()
            if id not in options.without and task.states.keys() & {*options.apis}
        }
        if not self.tasks:
            raise HabitError("practice.options: `without` leaves no task of these `apis`")
        self.enter(next(iter(self.tasks.values())), ())

    def can_solve(self, turn: Turn) -> bool:
        return bool(turn.calls) and all(call.tool in self._owners for call in turn.calls)

    def enter(self, task: Task, earlier: Sequence[Sequence[Call]]) -> None:
        """Starts the turn that follows those in which the `earlier` calls were made."""
        turns = task.turns[: len(earlier) + 1]
        self._ours = Backend(task, self._owners, [call for calls in earlier for call in calls])
        self._reference = Backend(task, self._owners, [call for one in turns for call in one.calls])
        self._turn, self._called = turns[-1], False

    async def describe(self) -> Profile:
        worlds = {
            id: task.turns[0].request if self.can_solve(task.turns[0]) else None
            for id, task in self.tasks.items()
        }
        return Profile(text="Simulated services.", tools=self._tools, worlds=worlds, reports=False)

    async def reset(self, world: str) -> Observation:
        self.enter(self.tasks[world], ())
        return Observation()

    async def step(self, call: Call) -> Observation:
        self._called = True
        return self._ours.call(call)

    async def check(self) -> Set[str]:
        judged = self._called and self.can_solve(self._turn)
        won = judged and self._ours.passes(self._reference, len(self._turn.calls))
        return {*self._ours.facts(), *([WON] if won else [])}


@asynccontextmanager
async def open_bfcl(setting: Setting) -> AsyncIterator[Bfcl]:
    yield await asyncio.to_thread(Bfcl, read_options(setting, BfclOptions))
