"""All that an agent is tested on: its owner's held-out tasks, and its environment's."""

from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import structlog

from habitd.daemon.agent.agent import Agent, setting_for
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.rollout import play
from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.routes import Outcome
from habitd.daemon.agent.selection import default_context
from habitd.daemon.config.schema import Config
from habitd.daemon.evaluation.evaluator import Evaluator, Trial, cache_key
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import Policy
from habitd.daemon.tools.environment import WON
from habitd.daemon.tools.sandbox import Sandbox
from habitd.store.errors import HabitError
from habitd.store.experience import HoldoutFilter, split_hash
from habitd.store.folder import Folder

MOST = 100  # quests

logger = structlog.get_logger()


class EvalSet(Protocol):
    """Held-out tasks of one kind."""

    tasks: list[Any]

    async def recall(self, task: Any, deployment: Deployment) -> Recall: ...

    async def run(self, deployment: Deployment, tasks: Sequence[Any]) -> list[Trial]: ...


class EnvironmentEvalSet:
    """An environment's own held-out quests, named by their worlds. The agent invented none."""

    def __init__(
        self, agent: Agent, sandbox: Sandbox, policy: Policy, holdout: HoldoutFilter
    ) -> None:
        self._agent, self._sandbox, self._policy, self._holdout = agent, sandbox, policy, holdout
        quests = sandbox.held_out
        fitting = (world for world, quest in quests.items() if agent.prompter.fits(quest))
        self.tasks = sorted(fitting, key=lambda world: split_hash(quests[world]))[:MOST]
        self._played: dict[Hashable, Trial] = {}

    @property
    def for_practice(self) -> dict[str, str]:
        """The other worlds' quests."""
        held_out, worlds = self._sandbox.held_out, self._sandbox.profile.worlds
        return {name: quest for name, quest in worlds.items() if quest and name not in held_out}

    async def recall(self, task: str, deployment: Deployment) -> Recall:
        quest = self._sandbox.profile.worlds[task] or ""
        return await self._agent.recall(quest, deployment, self._holdout)

    async def run(self, deployment: Deployment, tasks: Sequence[str]) -> list[Trial]:
        return [await self._attempt(deployment, world) for world in tasks]

    async def _attempt(self, deployment: Deployment, world: str) -> Trial:
        prompter, recall = self._agent.prompter, await self.recall(world, deployment)
        if (key := (world, cache_key(deployment, recall))) not in self._played:
            actor = Actor(prompter, self._policy, deployment.gguf)
            context = default_context(prompter, recall)
            async with self._sandbox.lock:
                played = await play(actor, context, self._sandbox, world)
            self._played[key] = Trial(Outcome(), float(WON in played.trace.states[-1]))
        return self._played[key]


@dataclass(frozen=True)
class EvalSuite:
    evaluator: Evaluator
    quests: EnvironmentEvalSet | None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, agent: Agent, config: Config, folder: Folder, policy: Policy
    ) -> AsyncIterator["EvalSuite"]:
        """If the sandbox is down, the owner's tasks decide alone."""
        index, sandbox = await agent.memory.current(), None
        async with AsyncExitStack() as stack:
            try:
                if agent.spec.practising.environment:
                    opening = Sandbox.open(setting_for(agent, config), folder.sandboxes)
                    sandbox = await stack.enter_async_context(opening)
            except HabitError as error:
                logger.warning("no quests can be tested", agent=agent.name, cause=error)
            holdout = HoldoutFilter(index.held_out_share)
            quests = EnvironmentEvalSet(agent, sandbox, policy, holdout) if sandbox else None
            yield cls(Evaluator(agent, index, policy, sandbox, for_gate=True), quests)

    @property
    def all(self) -> list[EvalSet]:
        return [self.evaluator, self.quests] if self.quests else [self.evaluator]

    @property
    def held_out(self) -> int:
        return sum(len(eval_set.tasks) for eval_set in self.all)
