"""`answer`: the one way from an input to an output, live and in every measurement."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from habitd.daemon.agent import obeying
from habitd.daemon.agent.confidence import calibrated, features, uncalibrated
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.routes import ROUTES, Encoder, Exact, Outcome, Query, Route, RouteContext
from habitd.daemon.agent.tagger import Tagger
from habitd.daemon.memory.novelty import MOST_CONFIDENCE
from habitd.daemon.models.base import Policy, StopReason
from habitd.store.events import ConfidenceFitted, ThresholdsFitted
from habitd.store.knowledge import Knowledge
from habitd.store.notes import Note


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """The learnt state that decides an answer: either the one in service, or a candidate."""

    adapter: str | None = None  # its id
    gguf: str | None = None  # its file
    retriever: Path | None = None  # tuned weights for the embedder
    encoder: Tagger | None = None
    encoder_threshold: float = math.inf  # from which it answers alone; at infinity, it only steers
    knowledge: Knowledge = Knowledge()  # the notes in force
    drafts: tuple[Note, ...] = ()  # unlogged notes, shown to each input that has their phrase
    memory: bool = True  # without it, no example or note is recalled
    rules: bool = True
    thresholds: ThresholdsFitted | None = None
    confidence: ConfidenceFitted | None = None
    routes: tuple[Route, ...] = ROUTES

    def without_shortcuts(self) -> "Deployment":
        return replace(self, thresholds=None, encoder_threshold=math.inf)

    def adopting(self, notes: Iterable[str]) -> "Deployment":
        return replace(self, knowledge=self.knowledge.adopting(notes))


async def answer(query: Query, deployment: Deployment, policy: Policy) -> Outcome:
    """The routes' answer, under the owner's rules that hold for the input."""
    if not (query.recall.rules and deployment.rules):
        return await _by_routes(query, deployment, policy)
    outcome = obeying.decided(query) or await _by_routes(
        obeying.narrowed(query), deployment, policy
    )
    if obeying.needs_another_tool(query, outcome.output):
        outcome = await _by_routes(obeying.narrowed(query, outcome.output), deployment, policy)
    return await asyncio.to_thread(obeying.obeyed, query, outcome)


async def _by_routes(query: Query, deployment: Deployment, policy: Policy) -> Outcome:
    """Asks the routes in order. The first that is sure enough answers, or else the last."""
    actor = Actor(query.prompter, policy, deployment.gguf)
    context = RouteContext(query, actor, deployment.thresholds, deployment.encoder)
    thresholds = deployment.thresholds.by_route if deployment.thresholds else {}
    thresholds[Encoder.name] = deployment.encoder_threshold
    for route in deployment.routes:
        last = route is deployment.routes[-1]
        threshold = thresholds.get(route.name) if route.needs_threshold and not last else 0
        if threshold is None or not (outcome := await route.propose(context)):
            continue
        outcome = replace(outcome, route=route.name)
        if last or (outcome.score >= threshold and await _is_usable(query, outcome)):
            usage = sum((one.usage for one in context.declined), outcome.usage)
            outcome = _surer(outcome, context.declined, deployment)
            return replace(outcome, usage=usage, confidence=_confidence(query, deployment, outcome))
        context.declined.append(outcome)
    return Outcome(stop=StopReason.FAILED, error="no route has an answer")


def _surer(outcome: Outcome, declined: Sequence[Outcome], deployment: Deployment) -> Outcome:
    """The encoder's doubtful answer after all, if the language model's is more doubtful still.

    The model's probability is squared, as it runs far above the share of right answers.
    """
    if outcome.route == "full" and deployment.encoder_threshold < math.inf:
        for one in declined:
            if one.route == Encoder.name and one.score > outcome.score**2:
                return one
    return outcome


async def _is_usable(query: Query, outcome: Outcome) -> bool:
    """Whether there is an output. A query must also pass a trial, unless the owner gave it."""
    if outcome.output and query.prompter.actions.runs_queries and outcome.route != Exact.name:
        return not (await query.executor.try_query(outcome.output)).failed
    return outcome.output is not None


def _confidence(query: Query, deployment: Deployment, outcome: Outcome) -> float:
    if query.recall.out_of_scope:
        return round(MOST_CONFIDENCE * outcome.score, 4)
    if not (deployment.confidence and outcome.output) or outcome.route == Exact.name:
        return round(uncalibrated(query.prompter.format, query.recall, outcome), 4)
    example = features(query.prompter.format, query.recall, outcome)
    return round(calibrated(deployment.confidence.weights, example), 4)
