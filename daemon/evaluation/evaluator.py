"""Answers verified tasks under a deployment, as if they had never been graded, and scores them."""

import asyncio
import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from cachetools import LRUCache

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.rollout import calls_of, play
from habitd.daemon.agent.router import Deployment, answer
from habitd.daemon.agent.routes import Outcome
from habitd.daemon.agent.selection import default_context
from habitd.daemon.evaluation.caching import CachingPolicy, ScoringPolicy
from habitd.daemon.memory.index import Index
from habitd.daemon.memory.recall import RELEVANT, Offer, Recall
from habitd.daemon.models.base import Policy
from habitd.daemon.rules.effects import applied
from habitd.daemon.tools.sandbox import Sandbox
from habitd.store.experience import HoldoutFilter, Memory
from habitd.store.records import Step
from habitd.store.wording import has_phrase

CACHED = 4096  # trials
ENOUGH = 50  # held-out tasks; with fewer, even a ten-point gain can hardly be significant


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    score: float  # by the agent's metric
    steps: Sequence[Step] = ()
    log_likelihood: float | None = None  # of the right answer, if the language model answered

    @property
    def right(self) -> bool:
        return self.score == 1


def cache_key(deployment: Deployment, recall: Recall) -> Hashable:
    """All that decides an answer, since decoding is greedy.

    Sharing trials by it also pairs two deployments exactly: where they see the same, they tie.
    """
    notes = ((offer.note.noted.text, offer.adopted) for offer in recall.offers)
    rules = (one.note.id for one in recall.rules)
    routing = deployment.gguf, deployment.routes, deployment.thresholds, deployment.confidence
    encoder = deployment.encoder, deployment.encoder_threshold
    return routing, encoder, recall.input, *(one.id for one in recall.neighbours), *notes, *rules


class Evaluator:
    """Scores verified tasks. Retrieval excludes the held-out `tasks`, and a task's own memory."""

    def __init__(
        self,
        agent: Agent,
        index: Index,
        policy: Policy,
        sandbox: Sandbox | None = None,
        *,
        for_gate: bool = False,
    ) -> None:
        """`for_gate` adds upstream's held-out answers, if the owner's are too few to decide."""
        held_out = index.held_out(upstream=for_gate and len(index.held_out()) < ENOUGH)
        self.agent, self.policy, self.share = agent, policy, index.held_out_share
        fitting = (task for task in held_out if agent.prompter.fits(task.input))
        self.tasks = sorted(fitting, key=lambda task: task.draw)
        self._sandbox, self._caching = sandbox, CachingPolicy(policy)
        self._recalls: LRUCache[Hashable, Recall] = LRUCache(CACHED // 4)
        self._trials: LRUCache[Hashable, Trial] = LRUCache(CACHED)

    def on(self, tasks: Sequence[Memory]) -> "Evaluator":
        """The same for other tasks. The two share what they have computed."""
        other = copy.copy(self)
        other.tasks = [*tasks]
        return other

    def can_check(self, task: Memory) -> bool:
        """Whether the task can be scored. An invented one with calls needs its sandbox."""
        worlds = self._sandbox.profile.worlds if self._sandbox else {}
        checked = not task.invention or not task.calls or task.invention.world in worlds
        return checked and self.agent.prompter.fits(task.input)

    async def recall(self, task: Memory, deployment: Deployment) -> Recall:
        # The examples that were invented for one rule share a seq.
        key = task.seq, task.input, deployment.knowledge, deployment.retriever, deployment.memory
        if not (recall := self._recalls.get(key)):
            holdout = HoldoutFilter(self.share, None if task.draw < self.share else task.draw)
            found = await self.agent.recall(task.input, deployment, holdout)
            recall = self._recalls[key] = found.without_derived_from(task)
        drafts = [n for n in deployment.drafts if has_phrase(task.input, n.noted.phrase or "")]
        offers = [Offer(note, RELEVANT, adopted=True) for note in drafts if not note.noted.rules]
        held = (*recall.rules, *self.agent.memory.rules.holding_of(drafts, task.input))
        rules = tuple(sorted(held, key=lambda one: one.note.rank))
        return replace(recall, offers=(*offers, *recall.offers), rules=rules)

    async def run(self, deployment: Deployment, tasks: Sequence[Memory]) -> list[Trial]:
        """Recalls for all tasks first, so that the model then decodes them as one batch."""
        recalls = [await self.recall(task, deployment) for task in tasks]
        pairs = zip(tasks, recalls, strict=True)
        return await asyncio.gather(*(self._trial(deployment, *pair) for pair in pairs))

    async def _trial(self, deployment: Deployment, task: Memory, recall: Recall) -> Trial:
        if not (trial := self._trials.get(key := (task.seq, cache_key(deployment, recall)))):
            attempt = self._play if task.invention and task.calls else self._answer
            trial = self._trials[key] = await attempt(deployment, task, recall)
        return trial

    async def _answer(self, deployment: Deployment, task: Memory, recall: Recall) -> Trial:
        # Tools give what they gave then: the world has moved on, and must not be changed again.
        query = self.agent.dry_run(recall, recorded=task.calls)
        scoring = ScoringPolicy(
            self._caching, self.agent.name, self.agent.format.write(task.answer)
        )
        outcome = await answer(query, deployment, scoring)
        # A rule outranks the older answers that contradict it.
        format, newer = self.agent.format, (o for o in recall.rules if o.note.rank > task.since)
        right = applied(
            [one.rule.then for one in newer], task.input, task.answer, format, recall.neighbours
        )
        score = await self.agent.grade(
            task.input, outcome.output, right or outcome.output or task.answer
        )
        scored = outcome.route in ("brief", "full") and right == task.answer
        likelihood = scoring.log_likelihood if scored else None
        return Trial(outcome, score * query.executor.faithful, query.executor.steps, likelihood)

    async def _play(self, deployment: Deployment, task: Memory, recall: Recall) -> Trial:
        """Scores an invented task by the state of the sandbox after an episode."""
        assert self._sandbox and task.invention
        prompter, world = self.agent.prompter, task.invention.world
        actor = Actor(prompter, self.policy, deployment.gguf)
        context = default_context(prompter, recall)
        async with self._sandbox.lock:
            solution = await self._sandbox.replay(world, calls_of(prompter.spec, task))
            played = await play(actor, context, self._sandbox, world)
        outcome = Outcome(output=played.turns[-1].output, picked=context.picked)
        return Trial(outcome, float(played.solves(solution)), played.trace.steps)
