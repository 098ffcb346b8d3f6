"""An environment's own held-out tasks, for the gate. The agent invented none of them."""

from collections.abc import Sequence

from habitd.daemon.agent.actor import Actor, Outcome
from habitd.daemon.agent.moves import Scene
from habitd.daemon.agent.policy import Policy
from habitd.daemon.agent.practice.environment import WON
from habitd.daemon.agent.practice.play import play
from habitd.daemon.agent.practice.sandbox import Sandbox
from habitd.daemon.agent.selection import select
from habitd.daemon.roster import Agent
from habitd.daemon.slow.trials import Trial
from habitd.store.experience import Blind, draw

MOST = 100


class Quests:
    def __init__(self, agent: Agent, sandbox: Sandbox, policy: Policy, blind: Blind) -> None:
        self._agent, self._sandbox, self._policy, self._blind = agent, sandbox, policy, blind
        quests = sandbox.held_out
        fitting = (world for world, quest in quests.items() if agent.prompter.fits(quest))
        self.tasks = sorted(fitting, key=lambda world: draw(quests[world]))[:MOST]

    async def in_full(self, adapter: str | None, tasks: Sequence[str]) -> list[Trial]:
        return [await self._attempt(adapter, world) for world in tasks]

    async def _attempt(self, adapter: str | None, world: str) -> Trial:
        prompter, quest = self._agent.prompter, self._sandbox.profile.worlds[world] or ""
        recall = await self._agent.bank.recall(quest, self._blind)
        scene = Scene.of(prompter, select(prompter, recall, {}))
        played = await play(Actor(prompter, self._policy, adapter), scene, self._sandbox, world)
        return Trial(Outcome(), WON in played.trace.states[-1])
