"""Fits, on held-out tasks, each shortcut's threshold and the model of confidence."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from habitd.daemon.agent import confidence
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.router import Deployment
from habitd.daemon.background import Deadline
from habitd.daemon.config.job import OnProgress, stage
from habitd.daemon.evaluation.evaluator import ENOUGH, Evaluator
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


async def answered_by(
    deadline: Deadline, evaluator: Evaluator, deployment: Deployment, report: OnProgress
) -> Evaluator:
    """The evaluator of the tasks that there was time to answer, so that a fit on them is quick."""
    done, tasks = list[Memory](), evaluator.tasks
    arms = [replace(deployment, thresholds=None, confidence=None)]
    if takes_shortcuts(evaluator.agent, tasks):
        untested = _unfitted(evaluator.agent, deployment, saw=sys.maxsize)
        arms.append(replace(arms[0], thresholds=untested, routes=deployment.routes[:-1]))
    for batch in _batches(tasks, stage(report, "calibrating")):
        if deadline.passed:
            break
        for arm in arms:
            await evaluator.run(arm, batch)
        done += batch
    return evaluator.on(done)


def _unfitted(agent: Agent, deployment: Deployment, saw: int) -> ThresholdsFitted:
    adapter = deployment.adapter
    fitted = ThresholdsFitted(
        agent=agent.name, setup=agent.adapters.setup(), adapter=adapter, saw=saw
    )
    if trained := agent.adapters.trained(adapter):  # an adapter knows only what it was trained on
        return fitted.model_copy(update=trained.model_dump(include={"saw", "held_out_below"}))
    return fitted


async def fit_thresholds(
    evaluator: Evaluator, deployment: Deployment, saw: int, report: OnProgress
) -> ThresholdsFitted:
    """Fits the routes in order, each on the tasks that the earlier ones leave to it.

    `saw` is the log's position up to which the thresholds cover memories, if there is no adapter.
    """
    no_shortcuts = replace(deployment, thresholds=None, confidence=None)
    fitted = _unfitted(evaluator.agent, deployment, saw)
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


def takes_shortcuts(agent: Agent, tasks: Sequence[Memory]) -> bool:
    """Whether the agent may, and these tasks are enough to fit their thresholds."""
    return agent.prompter.takes_shortcuts and len(tasks) >= ENOUGH


async def calibration_is_due(agent: Agent) -> bool:
    """Due for an adapter that its cycle had no time for.

    For an agent with `unsure_below` also at first, and when the held-out set has grown by half.
    """
    if not (agent.spec.unsure_below or agent.adapters.serving().adapter):
        return False
    held_out = (await agent.memory.current()).held_out()
    fitting = [task for task in held_out if agent.prompter.fits(task.input)]
    served = await agent.in_service()
    if served.adapter and not served.thresholds and takes_shortcuts(agent, fitting):
        return True
    if last := served.confidence:
        return bool(agent.spec.unsure_below) and len(fitting) >= 1.5 * last.held_out
    return len(fitting) >= FEWEST_HELD_OUT


def _batches(
    tasks: Sequence[Memory], report: Callable[[float], None]
) -> Iterator[Sequence[Memory]]:
    for start in range(0, len(tasks), BATCH):
        report(start / len(tasks))
        yield tasks[start : start + BATCH]
