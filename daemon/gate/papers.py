"""All that an agent can be tested on."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import structlog

from habitd.daemon.agent.policy import Policy
from habitd.daemon.agent.practice.sandbox import Sandbox
from habitd.daemon.agent.recall import Recall
from habitd.daemon.config import Config
from habitd.daemon.gate.quests import Quests
from habitd.daemon.gate.trials import Contender, Trial, Trials
from habitd.daemon.practice.setting import setting_for
from habitd.daemon.roster import Agent
from habitd.store.errors import HabitError
from habitd.store.experience import Blind
from habitd.store.folder import Folder

logger = structlog.get_logger()


class Paper(Protocol):
    """Held-out tasks of one kind."""

    tasks: list[Any]

    async def recall(self, task: Any, contender: Contender) -> Recall: ...

    async def in_full(self, contender: Contender, tasks: Sequence[Any]) -> list[Trial]: ...


@dataclass(frozen=True)
class Papers:
    trials: Trials
    quests: Quests | None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, agent: Agent, config: Config, folder: Folder, policy: Policy
    ) -> AsyncIterator["Papers"]:
        """If the sandbox is down, the owner's tasks decide alone."""
        index, sandbox = await agent.bank.current(), None
        async with AsyncExitStack() as stack:
            try:
                if agent.prompter.spec.practising.environment:
                    opening = Sandbox.open(setting_for(agent, config), folder.sandboxes)
                    sandbox = await stack.enter_async_context(opening)
            except HabitError as error:
                logger.warning("no quests can be tested", agent=agent.name, cause=error)
            blind = Blind(index.held_out_share)
            quests = Quests(agent, sandbox, policy, blind) if sandbox else None
            yield cls(Trials(agent, index, policy, sandbox), quests)

    @property
    def all(self) -> list[Paper]:
        return [self.trials, self.quests] if self.quests else [self.trials]

    @property
    def held_out(self) -> int:
        return sum(len(paper.tasks) for paper in self.all)
