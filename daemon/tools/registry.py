"""The config's toolboxes, and each agent's share of them."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from habitd.daemon.config.agent import SQLITE, AgentSpec, Setting
from habitd.daemon.config.schema import Config
from habitd.daemon.text import unknown
from habitd.daemon.tools.executor import Refused, Toolbox
from habitd.daemon.tools.mcp import McpToolbox
from habitd.daemon.tools.mqtt import TopicToolbox
from habitd.daemon.tools.sandbox import Sandbox
from habitd.daemon.tools.sqlite import SqliteToolbox
from habitd.store.errors import HabitError
from habitd.store.folder import Folder
from habitd.store.records import Call, ToolSpec


class AgentTools:
    """The tools in one agent's `execute`, as one toolbox."""

    def __init__(self) -> None:
        self.tools: list[ToolSpec] = []
        self._box_of: dict[str, Toolbox] = {}

    def add(self, box: Toolbox, only: str, safe: bool | Collection[str]) -> None:
        """Adds the box's tool that is named `only`, or all of them if that is empty."""
        names = [tool.name for tool in box.tools]
        for name in filter(None, (only, *(() if isinstance(safe, bool) else safe))):
            if name not in names:
                raise HabitError(unknown("tool", name, names))
        for tool in box.tools:
            if only not in ("", tool.name) or self._box_of.get(tool.name) is box:
                continue
            if self._box_of.setdefault(tool.name, box) is not box:
                raise HabitError(f"another toolbox has a tool named {tool.name} too")
            declared = safe if isinstance(safe, bool) else tool.name in safe
            self.tools.append(tool.model_copy(update={"safe": declared}))

    async def call(self, call: Call) -> str:
        if call.tool not in self._box_of:
            raise Refused(unknown("tool", call.tool, self._box_of))
        return await self._box_of[call.tool].call(call)


@dataclass(frozen=True)
class PracticeOnlyTools:
    """An environment's tools outside practice, where each call is refused."""

    tools: Sequence[ToolSpec]

    async def call(self, call: Call) -> str:
        raise Refused(f"{call.tool} works only in practice: `execute` names no real tool")


class Toolboxes:
    def __init__(
        self, config: Config, boxes: dict[str, Toolbox], confined: dict[str, PracticeOnlyTools]
    ) -> None:
        self._config, self._boxes, self._confined = config, boxes, confined

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config, folder: Folder) -> AsyncIterator["Toolboxes"]:
        """Opens the toolboxes that some agent uses."""
        used = {e.partition(".")[0] for agent in config.agents.values() for e in agent.toolboxes}
        boxes: dict[str, Toolbox] = {}
        async with AsyncExitStack() as stack:
            for name in sorted(used - {SQLITE}):
                if (spec := config.toolboxes[name]).topics:
                    boxes[name] = TopicToolbox(name, spec, config.mqtt)
                else:
                    boxes[name] = server = McpToolbox(name, spec)
                    stack.push_async_callback(server.close)
                    await server.open(folder.toolboxes / f"{name}.json")
            confined = {
                name: await _confined(name, agent, folder)
                for name, agent in config.agents.items()
                if agent.confined
            }
            yield cls(config, boxes, confined)

    def problems(self) -> list[str]:
        return [b.problem for b in self._boxes.values() if isinstance(b, McpToolbox) and b.problem]

    def toolbox(self, agent_name: str) -> AgentTools:
        agent, toolbox, boxes = self._config.agents[agent_name], AgentTools(), dict(self._boxes)
        if agent.confined:
            toolbox.add(self._confined[agent_name], "", safe=True)
        if agent.database:
            boxes[SQLITE] = SqliteToolbox(agent.database)
        for entry in agent.toolboxes:
            name, _, tool = entry.partition(".")
            try:
                toolbox.add(boxes[name], tool, name == SQLITE or self._config.toolboxes[name].safe)
            except HabitError as error:
                raise HabitError(f"toolbox {name}: {error}") from None
        return toolbox


async def _confined(name: str, agent: AgentSpec, folder: Folder) -> PracticeOnlyTools:
    setting = Setting(**agent.practising.model_dump(include={"environment", "options", "folder"}))
    try:
        async with Sandbox.open(setting, folder.sandboxes) as sandbox:
            return PracticeOnlyTools(sandbox.profile.tools)
    except HabitError as error:
        raise HabitError(f"agent {name}: {error}") from None
