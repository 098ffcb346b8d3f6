"""The agents of a running core: each one's prompts, memory and adapter."""

import hashlib
from dataclasses import dataclass
from functools import partial

from pydantic import JsonValue

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config.agent import TO_PRACTISE, Setting
from habitd.daemon.config.schema import Config
from habitd.daemon.memory.memory import AgentMemory
from habitd.daemon.models.runtime import Runtime
from habitd.daemon.outputs.base import OutputFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.text import shorten
from habitd.daemon.tools.registry import AgentTools, Toolboxes
from habitd.store.errors import HabitError, NotFound
from habitd.store.folder import Folder
from habitd.store.reader import Reader
from habitd.store.registry import AdapterRegistry


@dataclass(frozen=True)
class Agent:
    name: str
    prompter: Prompter
    memory: AgentMemory
    adapters: AdapterRegistry
    toolbox: AgentTools

    @property
    def format(self) -> OutputFormat:
        return self.prompter.format


class AgentRegistry(dict[str, Agent]):
    def __init__(
        self, config: Config, runtime: Runtime, toolboxes: Toolboxes, folder: Folder, reader: Reader
    ) -> None:
        for name, spec in config.agents.items():
            try:
                toolbox = toolboxes.toolbox(name)
                prompter = Prompter(name, spec, runtime.chat, toolbox.tools)
            except HabitError as error:
                raise HabitError(f"agent {name}: {error}") from None
            shelf = AdapterRegistry(
                name, runtime.base, partial(_setup, prompter, runtime), folder, reader
            )
            bank = AgentMemory(prompter, shelf, reader, runtime.embedder)
            self[name] = Agent(name, prompter, bank, shelf, toolbox)

    def __missing__(self, name: str) -> Agent:
        known = f"the agents are {', '.join(self)}" if self else "the config declares none"
        raise NotFound(f"unknown agent {shorten(name)}: {known}")


def _setup(prompter: Prompter, runtime: Runtime) -> str:
    spec, menu = prompter.spec, prompter.format.menu()
    prompt = (
        spec.output,
        spec.memories,
        spec.max_steps,
        spec.select,
        spec.write,
        spec.tune_retriever,
        prompter.system,
        menu,
    )
    return hashlib.sha256(
        repr((runtime.base, runtime.embedder.identity, prompt)).encode()
    ).hexdigest()


def setting_for(agent: Agent, config: Config) -> Setting:
    spec, practice = agent.prompter.spec, agent.prompter.spec.practising
    if not spec.can_practise:
        raise HabitError(f"{agent.name} cannot practise: {TO_PRACTISE}")
    boxes = (entry.partition(".")[0] for entry in spec.toolboxes)
    servers: dict[str, JsonValue] = {
        name: box.model_dump(mode="json", exclude_unset=True)
        | ({"folder": str(box.folder)} if box.command else {})
        for name in boxes
        if (box := config.toolboxes.get(name)) and box.safe and not box.topics
    }
    answers_with = agent.format.tools if isinstance(agent.format, ToolCallFormat) else []
    usual = "dry-run" if answers_with else "sqlite" if spec.database else servers and "mcp"
    if not (environment := practice.environment or usual):
        raise HabitError(
            f"{agent.name} has nowhere to practise: give it a `database`, declare an MCP toolbox "
            "`safe`, or set `practice.environment`"
        )
    if environment == "mcp" and practice.options:
        raise HabitError("the environment mcp has no options: it takes the agent's toolboxes")
    return Setting(
        environment=str(environment),
        options=servers if environment == "mcp" else practice.options,
        folder=practice.folder,
        database=spec.database,
        tools=tuple(answers_with or agent.toolbox.tools),
    )
