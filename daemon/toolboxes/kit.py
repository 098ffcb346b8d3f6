"""The config's toolboxes, and each agent's share of them."""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager

from habitd.daemon.agent.forms.form import unknown
from habitd.daemon.agent.spec import AgentSpec
from habitd.daemon.agent.tools import SQLITE, Refused, Toolbox, ToolSpec
from habitd.daemon.config import Config
from habitd.daemon.toolboxes.mcp_server import McpToolbox
from habitd.daemon.toolboxes.sqlite import SqliteToolbox
from habitd.daemon.toolboxes.topics import TopicToolbox
from habitd.store.errors import HabitError
from habitd.store.events import Call
from habitd.store.folder import Folder


class Kit:
    """The tools in one agent's `execute`, as one toolbox."""

    def __init__(self) -> None:
        self.tools: list[ToolSpec] = []
        self._homes: dict[str, Toolbox] = {}

    def add(self, box: Toolbox, only: str, safe: bool | Collection[str]) -> None:
        names = [tool.name for tool in box.tools]
        for name in filter(None, (only, *(() if isinstance(safe, bool) else safe))):
            if name not in names:
                raise HabitError(unknown("tool", name, names))
        for tool in box.tools:
            if only not in ("", tool.name) or self._homes.get(tool.name) is box:
                continue
            if self._homes.setdefault(tool.name, box) is not box:
                raise HabitError(f"another toolbox has a tool named {tool.name} too")
            declared = safe if isinstance(safe, bool) else tool.name in safe
            self.tools.append(tool.model_copy(update={"safe": declared}))

    async def call(self, call: Call) -> str:
        if call.tool not in self._homes:
            raise Refused(unknown("tool", call.tool, self._homes))
        return await self._homes[call.tool].call(call)


class Toolboxes:
    def __init__(self, config: Config, boxes: dict[str, Toolbox]) -> None:
        self._config, self._boxes = config, boxes

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config, folder: Folder) -> AsyncIterator["Toolboxes"]:
        """Only those that an agent uses."""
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
            yield cls(config, boxes)

    def problems(self) -> list[str]:
        return [b.problem for b in self._boxes.values() if isinstance(b, McpToolbox) and b.problem]

    def kit(self, agent: AgentSpec) -> Kit:
        kit, boxes = Kit(), dict(self._boxes)
        if agent.database:
            boxes[SQLITE] = SqliteToolbox(agent.database)
        for entry in agent.toolboxes:
            name, _, tool = entry.partition(".")
            try:
                kit.add(boxes[name], tool, name == SQLITE or self._config.toolboxes[name].safe)
            except HabitError as error:
                raise HabitError(f"toolbox {name}: {error}") from None
        return kit
