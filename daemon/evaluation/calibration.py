"""Fits, on held-out tasks, each shortcut's threshold and the model of confidence."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from habitd.daemon.agent import confidence
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.router import Deployment
from habitd.daemon.config.job import OnProgress, stage
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.models.base import BATCH
from habitd.store.events import ConfidenceFitted, ThresholdsFitted
from habitd.store.experience import Memory

FEWEST_SERVED = 10  # held-out tasks that a shortcut must have been seen to serve
FEWEST_HELD_OUT = 20  # to fit confidence


def lossless_threshold(trials: Iterable[tuple[float, float]]) -> float | None:
    """The lowest of the thresholds that gain the most, or None if each one loses.

    A trial is a route's score, and its gain over the full prompt. Merely breaking even would spend
    lucky gains at high scores on real losses at low ones.
    """
    threshold, best, net, served = None, 0.0, 0.0, 0
    for score, tied in groupby(sorted(trials, reverse=True), key=lambda trial: trial[0]):
        gains = [gain for _, gain in tied]
        net, served = net + sum(gains), served + len(gains)
        if net >= best and served >= FEWEST_SERVED:
            threshold, best = score, net
    return threshold


async def fit_thresholds(
    evaluator: Evaluator, deployment: Deployment, saw: int, report: OnProgress
) -> ThresholdsFitted:
    """Fits the routes in order, each on the tasks that the earlier ones leave to it.

    `saw` is the log's position up to which the thresholds cover memories, if there is no adapter.
    """
    agent, adapter = evaluator.agent, deployment.adapter
    no_shortcuts = replace(deployment, thresholds=None, confidence=None)
    fitted = ThresholdsFitted(
        agent=agent.name, setup=agent.adapters.setup(), adapter=adapter, saw=saw
    )
    if trained := agent.adapters.trained(adapter):  # an adapter knows only what it was trained on
        fitted = fitted.model_copy(update=trained.model_dump(include={"saw", "held_out_below"}))
    progress = stage(report, "calibrating")
    for place, route in enumerate(deployment.routes):
        if route.name not in fitted.by_route:
            continue
        # A route that comes last answers whatever its score.
        forced = replace(no_shortcuts, thresholds=fitted, routes=deployment.routes[: place + 1])
        gains: list[tuple[float, float]] = []
        for batch in _batches(evaluator.tasks, progress):
            own = [
                (task, trial)
                for task, trial in zip(batch, await evaluator.run(forced, batch), strict=True)
                if trial.outcome.output and trial.outcome.route == route.name
            ]
            in_full = await evaluator.run(no_shortcuts, [task for task, _ in own])
            gains += [
                (short.outcome.score, short.score - full.score)
                for (_, short), full in zip(own, in_full, strict=True)
            ]
        fitted = fitted.with_threshold(route.name, lossless_threshold(gains))
    return fitted


async def fit_confidence(evaluator: Evaluator, report: OnProgress) -> ConfidenceFitted | None:
    """Fits the confidence of the deployment in service. None if too few tasks are held out."""
    if len(evaluator.tasks) < FEWEST_HELD_OUT:
        return None
    agent, features, scores = evaluator.agent, [], []
    served = replace(await agent.in_service(), confidence=None)
    for batch in _batches(evaluator.tasks, stage(report, "gauging")):
        for task, trial in zip(batch, await evaluator.run(served, batch), strict=True):
            if trial.outcome.output:
                recall = await evaluator.recall(task, served)
                features.append(confidence.features(agent.format, recall, trial.outcome))
                scores.append(trial.score)
    return ConfidenceFitted(
        agent=agent.name,
        setup=agent.adapters.confidence_setup(),
        adapter=served.adapter,
        held_out=len(evaluator.tasks),
        weights=confidence.fit(features, scores),
    )


async def confidence_is_due(agent: Agent) -> bool:
    """For an agent with `unsure_below`: at first, and when the held-out set has grown by half."""
    if not agent.spec.unsure_below:
        return False
    held_out = (await agent.memory.current()).held_out()
    last = (await agent.in_service()).confidence
    fitting = sum(agent.prompter.fits(task.input) for task in held_out)
    return fitting >= max(FEWEST_HELD_OUT, 1.5 * last.held_out if last else 0)


def _batches(
    tasks: Sequence[Memory], report: Callable[[float], None]
) -> Iterator[Sequence[Memory]]:
    for start in range(0, len(tasks), BATCH):
        report(start / len(tasks))
        yield tasks[start : start + BATCH]
