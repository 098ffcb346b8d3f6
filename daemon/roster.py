"""The agents of a running core: each one's prompts, memory and adapter."""

import hashlib
from dataclasses import dataclass
from functools import partial

from habitd.daemon.agent.forms import Form
from habitd.daemon.agent.forms.form import shorten
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config import Config
from habitd.daemon.memory.bank import Bank
from habitd.daemon.runtime import Runtime
from habitd.daemon.toolboxes.kit import Kit, Toolboxes
from habitd.store.errors import HabitError, NotFound
from habitd.store.folder import Folder
from habitd.store.reader import Reader
from habitd.store.shelf import Shelf


@dataclass(frozen=True)
class Agent:
    name: str
    prompter: Prompter
    bank: Bank
    shelf: Shelf
    kit: Kit

    @property
    def form(self) -> Form:
        return self.prompter.form


class Roster(dict[str, Agent]):
    def __init__(
        self, config: Config, runtime: Runtime, toolboxes: Toolboxes, folder: Folder, reader: Reader
    ) -> None:
        for name, spec in config.agents.items():
            try:
                kit = toolboxes.kit(name)
                prompter = Prompter(name, spec, runtime.chat, kit.tools)
            except HabitError as error:
                raise HabitError(f"agent {name}: {error}") from None
            shelf = Shelf(name, runtime.base, partial(_setup, prompter, runtime), folder, reader)
            bank = Bank(prompter, shelf, reader, runtime.embedder)
            self[name] = Agent(name, prompter, bank, shelf, kit)

    def __missing__(self, name: str) -> Agent:
        known = f"the agents are {', '.join(self)}" if self else "the config declares none"
        raise NotFound(f"unknown agent {shorten(name)}: {known}")


def _setup(prompter: Prompter, runtime: Runtime) -> str:
    spec, menu = prompter.spec, prompter.form.menu()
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
