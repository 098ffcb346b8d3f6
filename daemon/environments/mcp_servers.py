"""The tools that the owner has declared safe, each server on a connection of its own."""

import json
from collections.abc import AsyncIterator, Set
from contextlib import AsyncExitStack, asynccontextmanager

from habitd.daemon.config.agent import Setting
from habitd.daemon.config.schema import ToolboxSpec
from habitd.daemon.tools.environment import Observation, Profile
from habitd.daemon.tools.executor import Refused
from habitd.daemon.tools.mcp import McpToolbox
from habitd.daemon.tools.registry import AgentTools
from habitd.store.errors import HabitError
from habitd.store.records import Call


class Servers:
    """Safe tools change nothing, so there is nothing to reset, and a fact is a call that worked."""

    def __init__(self, toolbox: AgentTools) -> None:
        self._tools, self._made = toolbox, set[str]()

    async def describe(self) -> Profile:
        return Profile(text="Tools that look things up.", tools=tuple(self._tools.tools))

    async def reset(self, world: str) -> Observation:
        self._made = set()
        return Observation()

    async def step(self, call: Call) -> Observation:
        try:
            result = await self._tools.call(call)
        except Refused as error:
            return Observation(text=str(error), failed=True)
        except Exception as error:  # the server crashed or hung, and is started again
            return Observation(text=repr(error), failed=True)
        self._made.add(json.dumps(call.model_dump(), sort_keys=True))
        return Observation(text=result)

    async def check(self) -> Set[str]:
        return self._made


@asynccontextmanager
async def open_servers(setting: Setting) -> AsyncIterator[Servers]:
    """The daemon fills the options with the agent's MCP toolboxes."""
    toolbox, allowed = AgentTools(), {tool.name for tool in setting.tools if tool.safe}
    async with AsyncExitStack() as stack:
        for name, table in setting.options.items():
            server = McpToolbox(name, spec := ToolboxSpec.model_validate(table))
            stack.push_async_callback(server.close)
            await server.open(setting.scratch / f"{name}.json")
            for tool in server.tools:
                if tool.name in allowed and (spec.safe is True or tool.name in (spec.safe or ())):
                    toolbox.add(server, tool.name, safe=True)
        if not toolbox.tools:
            raise HabitError("none of the agent's MCP tools is declared `safe`")
        yield Servers(toolbox)
