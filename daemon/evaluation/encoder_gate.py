"""Finds the threshold from which an encoder answers alone, and tests the result."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.routes import Encoder
from habitd.daemon.agent.tagger import Tagger
from habitd.daemon.background import NO_DEADLINE, Deadline
from habitd.daemon.evaluation.comparison import compare
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.evaluation.gate import Evidence
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.models.base import BATCH
from habitd.daemon.stats import sign_flip_test
from habitd.store.errors import HabitError
from habitd.store.events import Judged
from habitd.store.experience import Memory

NEVER_ALONE = 2.0  # a threshold above any probability
PRICE = 2.5  # tasks that the language model must gain, to be given all of them
HOPELESS = 2.0  # tasks behind the best threshold so far, at which the search ends
CHANCE = 0.25  # the p-value from which a loss is put down to chance
MOST_TESTED = 100  # tasks, if the language model has to answer each
UNPROVEN, PROVEN_AT = 0.6, 20
"""The threshold's floor with no held-out task, and the number at which it has fallen to 0."""


class NoAnswers(HabitError):
    """The encoder answers none of the tasks."""


def _floor(held_out: int) -> float:
    return max(UNPROVEN * (1 - held_out / PROVEN_AT), 0.0)


def best_threshold(trials: Sequence[tuple[float, float]], held_out: int) -> tuple[float, float]:
    """The threshold that gains the most, and how far behind it the highest one is.

    A trial is the encoder's probability, and what the language model gains over it on that task.
    They are in rising order, and a task below the threshold goes to the language model.
    """
    threshold = best = net = 0.0
    for probability, gain in trials:
        if (net := net + gain - PRICE / held_out) > best:
            threshold, best = math.nextafter(probability, math.inf), net
    return threshold, best - net


async def fit_threshold(
    evaluator: Evaluator,
    deployment: Deployment,
    held_out: int = 0,
    deadline: Deadline = NO_DEADLINE,
) -> float:
    """Gives the language model the encoder's least certain tasks, for as long as that may pay.

    `held_out` sets the floor, if the evaluator has only some of the held-out tasks.
    """
    alone, tasks = replace(deployment, routes=(Encoder(),)), evaluator.tasks
    answered = zip(tasks, await evaluator.run(alone, tasks), strict=True)
    own = sorted(
        (one for one in answered if one[1].outcome.output), key=lambda x: x[1].outcome.score
    )
    if not own:
        raise NoAnswers("it answers none of the held-out tasks, so it cannot be tested")
    steered, trials = (
        replace(deployment, encoder_threshold=NEVER_ALONE),
        list[tuple[float, float]](),
    )
    for start in range(0, min(len(own), MOST_TESTED), BATCH):
        batch = own[start : start + BATCH]
        theirs = await evaluator.run(steered, [task for task, _ in batch])
        pairs = zip(batch, theirs, strict=True)
        trials += [(ours.outcome.score, full.score - ours.score) for (_, ours), full in pairs]
        still_to_gain = sum(1 - ours.score for _, ours in own[start + BATCH :])
        if deadline.passed or best_threshold(trials, len(own))[1] >= min(HOPELESS, still_to_gain):
            break
    return max(best_threshold(trials, len(own))[0], _floor(held_out or len(own)))


async def with_threshold(
    evaluator: Evaluator, deployment: Deployment, tasks: Sequence[Memory]
) -> Deployment:
    """The deployment with its encoder's threshold fitted on these tasks, if it answers any."""
    with suppress(NoAnswers):
        threshold = await fit_threshold(evaluator.on(tasks), deployment, len(evaluator.tasks))
        return replace(deployment, encoder_threshold=threshold)
    return deployment


async def judge_encoder(
    evaluator: Evaluator,
    tagger: Tagger,
    report: Callable[[float], None],
    deadline: Deadline = NO_DEADLINE,
) -> Judged:
    """Compares what is in service with the same, but for this encoder. Fits its threshold too."""
    theirs = replace(await evaluator.agent.in_service(), confidence=None)
    ours = replace(theirs, encoder=tagger, encoder_threshold=_floor(len(evaluator.tasks)))
    threshold = await fit_threshold(evaluator, ours, deadline=deadline)
    suite, most = EvalSuite(evaluator, None), math.inf if theirs.encoder else MOST_TESTED
    tune = partial(with_threshold, evaluator)
    evidence = await compare(suite, ours, theirs, report, most, tune=tune, deadline=deadline)
    promoted, why = decide(evidence, replaces_one=bool(theirs.encoder))
    return Judged(
        agent=evaluator.agent.name,
        adapter=tagger.id,
        promoted=promoted,
        held_out=evidence.held_out,
        tested=evidence.tested,
        fixed=evidence.fixed,
        broke=evidence.broke,
        changed=evidence.changed,
        reason=f"{evidence.describe()}: {why}",
        threshold=threshold,
    )


def decide(evidence: Evidence, *, replaces_one: bool) -> tuple[bool, str]:
    """Whether to promote, and why. It need not gain if it is faster, or has newer examples."""
    cheaper = evidence.cheaper
    if evidence.lead > 0:
        return True, "a gain"
    if evidence.lead == 0 and evidence.tested < PROVEN_AT:  # its threshold then has a floor
        return True, "a tie, on few tasks"
    if evidence.lead == 0:
        return cheaper or replaces_one, "a tie, and much faster" if cheaper else "a tie"
    by_chance = sign_flip_test([-gain for gain in evidence.gains]) >= CHANCE
    if cheaper and by_chance and evidence.tested >= PROVEN_AT:
        return True, "a loss within chance, and much faster"
    return False, "a loss"
