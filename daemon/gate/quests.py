"""An environment's own held-out tasks, for the gate. The agent invented none of them."""

from collections.abc import Hashable, Sequence

from habitd.daemon.agent.actor import Actor, Outcome
from habitd.daemon.agent.moves import Scene
from habitd.daemon.agent.policy import Policy
from habitd.daemon.agent.practice.environment import WON
from habitd.daemon.agent.practice.play import play
from habitd.daemon.agent.practice.sandbox import Sandbox
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.selection import select
from habitd.daemon.gate.trials import Contender, Trial, sight
from habitd.daemon.roster import Agent
from habitd.store.experience import Blind, draw

MOST = 100


class Quests:
    def __init__(self, agent: Agent, sandbox: Sandbox, policy: Policy, blind: Blind) -> None:
        self._agent, self._sandbox, self._policy, self._blind = agent, sandbox, policy, blind
        quests = sandbox.held_out
        fitting = (world for world, quest in quests.items() if agent.prompter.fits(quest))
        self.tasks = sorted(fitting, key=lambda world: draw(quests[world]))[:MOST]
        self._played: dict[Hashable, Trial] = {}

    async def recall(self, task: str, contender: Contender) -> Recall:
        quest = self._sandbox.profile.worlds[task] or ""
        return await self._agent.bank.recall(quest, self._blind, knowledge=contender.knowledge)

    async def in_full(self, contender: Contender, tasks: Sequence[str]) -> list[Trial]:
        return [await self._attempt(contender, world) for world in tasks]

    async def _attempt(self, contender: Contender, world: str) -> Trial:
        prompter, recall = self._agent.prompter, await self.recall(world, contender)
        if (key := (world, sight(contender, recall))) not in self._played:
            actor = Actor(prompter, self._policy, contender.adapter)
            scene = Scene.of(prompter, select(prompter, recall, {}))
            async with self._sandbox.turn:
                played = await play(actor, scene, self._sandbox, world)
            self._played[key] = Trial(Outcome(), WON in played.trace.states[-1])
        return self._played[key]
