"""The agents of a running core: each one's prompts, memory and adapter."""

import hashlib
from dataclasses import dataclass

from habitd.daemon.agent.forms import Form
from habitd.daemon.agent.forms.form import shorten
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config import Config
from habitd.daemon.memory.bank import Bank
from habitd.daemon.runtime import Runtime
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

    @property
    def form(self) -> Form:
        return self.prompter.form


class Roster(dict[str, Agent]):
    def __init__(self, config: Config, runtime: Runtime, folder: Folder, reader: Reader) -> None:
        for name, spec in config.agents.items():
            try:
                prompter = Prompter(name, spec, runtime.chat)
            except HabitError as error:
                raise HabitError(f"agent {name}: {error}") from None
            bank = Bank(name, prompter.form, reader, runtime.embedder)
            shelf = Shelf(name, runtime.base, _setup(prompter, runtime), folder, reader)
            self[name] = Agent(name, prompter, bank, shelf)

    def __missing__(self, name: str) -> Agent:
        known = f"the agents are {', '.join(self)}" if self else "the config declares none"
        raise NotFound(f"unknown agent {shorten(name)}: {known}")


def _setup(prompter: Prompter, runtime: Runtime) -> str:
    """Changes with whatever would make a calibration say nothing any more."""
    prompt = (prompter.spec.output, prompter.spec.memories, prompter.system, prompter.form.menu())
    return hashlib.sha256(
        repr((runtime.base, runtime.embedder.identity, prompt)).encode()
    ).hexdigest()
