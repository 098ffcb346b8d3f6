"""Verified tasks, put to the model as if they had never been graded."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from cachetools import LRUCache

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.generate import Actor, Outcome, PromptContext
from habitd.daemon.agent.rollout import calls_of, play
from habitd.daemon.agent.router import answer
from habitd.daemon.agent.selection import select
from habitd.daemon.memory.index import Index
from habitd.daemon.memory.recall import RELEVANT, Offer, Recall
from habitd.daemon.models.base import Policy
from habitd.daemon.tools.executor import ToolExecutor
from habitd.daemon.tools.sandbox import Sandbox
from habitd.store.events import Step
from habitd.store.experience import HoldoutFilter, Memory
from habitd.store.knowledge import Knowledge
from habitd.store.notes import Note
from habitd.store.wording import has_phrase

KEPT = 4096


@dataclass(frozen=True)
class Deployment:
    adapter: str | None  # path of a LoRA GGUF
    knowledge: Knowledge
    drafts: tuple[Note, ...] = ()  # shown to each task that has their phrase, even their own

    @classmethod
    def of(cls, agent: Agent, adapter: str | None) -> "Deployment":
        return cls(adapter and agent.adapters.gguf(adapter), agent.memory.versions.of(adapter))

    def adopting(self, ids: Iterable[str]) -> "Deployment":
        return replace(self, knowledge=self.knowledge.adopting(ids))


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    right: bool
    steps: Sequence[Step] = ()


def cache_key(deployment: Deployment, recall: Recall) -> Hashable:
    """Decoding is greedy, so a task with the same sight has the same answer, and is run once.

    That also pairs two contenders exactly: where they see the same, luck cannot part them.
    """
    notes = ((offer.note.noted.text, offer.adopted) for offer in recall.offers)
    return deployment.adapter, recall.input, *(one.id for one in recall.neighbours), *notes


class Evaluator:
    """`tasks` are the held-out ones. Any other is blind to itself as well as to those."""

    def __init__(
        self, agent: Agent, index: Index, policy: Policy, sandbox: Sandbox | None = None
    ) -> None:
        self.agent, self.policy, self.share = agent, policy, index.held_out_share
        fitting = (task for task in index.held_out() if agent.prompter.fits(task.input))
        self.tasks = sorted(fitting, key=lambda task: task.draw)
        self._sandbox = sandbox
        self._recalled: LRUCache[tuple[int, Knowledge], Recall] = LRUCache(KEPT // 4)
        self._full: LRUCache[Hashable, Trial] = LRUCache(KEPT)

    def can_check(self, task: Memory) -> bool:
        """Only its sandbox can tell whether the calls of an invented task were right."""
        worlds = self._sandbox.profile.worlds if self._sandbox else {}
        checked = not task.invention or not task.calls or task.invention.world in worlds
        return checked and self.agent.prompter.fits(task.input)

    async def recall(self, task: Memory, deployment: Deployment) -> Recall:
        if not (recall := self._recalled.get(key := (task.seq, deployment.knowledge))):
            holdout = HoldoutFilter(self.share, None if task.draw < self.share else task.draw)
            found = await self.agent.memory.recall(
                task.input, holdout, knowledge=deployment.knowledge
            )
            recall = self._recalled[key] = found.without_what_came_of(task)
        drafts = (
            one for one in deployment.drafts if has_phrase(task.input, one.noted.phrase or "")
        )
        offers = [Offer(note, RELEVANT, adopted=True) for note in drafts]
        return replace(recall, offers=(*offers, *recall.offers))

    async def in_full(self, deployment: Deployment, tasks: Sequence[Memory]) -> list[Trial]:
        recalls = [await self.recall(task, deployment) for task in tasks]
        pairs = zip(tasks, recalls, strict=True)
        return await asyncio.gather(*(self._once(deployment, *pair) for pair in pairs))

    async def run(
        self,
        deployment: Deployment,
        solve: Callable[[Recall], Awaitable[Outcome]],
        tasks: Sequence[Memory],
    ) -> list[Trial]:
        recalls = [await self.recall(task, deployment) for task in tasks]
        outcomes = await asyncio.gather(*map(solve, recalls))
        return [await self.graded(*pair) for pair in zip(outcomes, tasks, strict=True)]

    async def graded(self, outcome: Outcome, task: Memory) -> Trial:
        right = await asyncio.to_thread(self.agent.format.same, outcome.output, task.answer)
        return Trial(outcome, right)

    async def _once(self, deployment: Deployment, task: Memory, recall: Recall) -> Trial:
        if not (trial := self._full.get(key := (task.seq, cache_key(deployment, recall)))):
            actor = Actor(self.agent.prompter, self.policy, deployment.adapter)
            attempt = self._play if task.invention and task.calls else self._answer
            trial = self._full[key] = await attempt(actor, task, recall)
        return trial

    async def _answer(self, actor: Actor, task: Memory, recall: Recall) -> Trial:
        # Tools give what they gave then: the world has moved on, and must not be changed again.
        bench = ToolExecutor(self.agent.toolbox, recorded=task.calls)
        trial = await self.graded(await answer(actor, recall, bench), task)
        return Trial(trial.outcome, trial.right and bench.faithful, bench.steps)

    async def _play(self, actor: Actor, task: Memory, recall: Recall) -> Trial:
        assert self._sandbox and task.invention
        prompter, world = actor.prompter, task.invention.world
        context = PromptContext.of(prompter, select(prompter, recall, {}))
        async with self._sandbox.turn:
            solution = await self._sandbox.replay(world, calls_of(prompter.spec, task))
            played = await play(actor, context, self._sandbox, world)
        outcome = Outcome(played.moves[-1].output, picked=context.picked)
        return Trial(outcome, played.solves(solution), played.trace.steps)
