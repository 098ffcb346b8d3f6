"""Finds the threshold from which an encoder answers alone, and tests the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.routes import Encoder
from habitd.daemon.agent.tagger import Tagger
from habitd.daemon.evaluation.evaluator import Evaluator
from habitd.daemon.evaluation.gate import CHEAPER, SIGNIFICANT, Evidence, compare
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.models.base import BATCH
from habitd.daemon.stats import sign_flip_test
from habitd.store.errors import HabitError
from habitd.store.events import Judged

NEVER_ALONE = 2.0  # a threshold above any probability
PRICE = 2.5  # tasks that the language model must gain, to be given all of them
HOPELESS = 2.0  # tasks behind the best threshold so far, at which the search ends
CHANCE = 0.25  # the p-value from which a loss is put down to chance
MOST_TESTED = 100  # tasks, if the language model has to answer each
UNPROVEN, PROVEN_AT = 0.6, 20
"""The threshold's floor with no held-out task, and the number at which it has fallen to 0."""


def best_threshold(trials: Sequence[tuple[float, float]], held_out: int) -> tuple[float, float]:
    """The threshold that gains the most, and how far behind it the highest one is.

    A trial is the encoder's probability, and what the language model gains over it on that task.
    They are in rising order, and a task below the threshold goes to the language model.
    """
    threshold = best = net = 0.0
    for probability, gain in trials:
        if (net := net + gain - PRICE / held_out) > best:
            threshold, best = math.nextafter(probability, math.inf), net
    return max(threshold, UNPROVEN * (1 - held_out / PROVEN_AT)), best - net


async def fit_threshold(evaluator: Evaluator, deployment: Deployment) -> float:
    """Gives the language model the encoder's least certain tasks, for as long as that may pay."""
    alone, tasks = replace(deployment, routes=(Encoder(),)), evaluator.tasks
    answered = zip(tasks, await evaluator.run(alone, tasks), strict=True)
    own = sorted(
        (one for one in answered if one[1].outcome.output), key=lambda x: x[1].outcome.score
    )
    if not own:
        raise HabitError("it answers none of the held-out tasks, so it cannot be tested")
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
        if best_threshold(trials, len(own))[1] >= min(HOPELESS, still_to_gain):
            break
    return best_threshold(trials, len(own))[0]


async def judge_encoder(
    evaluator: Evaluator, tagger: Tagger, report: Callable[[float], None]
) -> Judged:
    """Compares what is in service with the same, but for this encoder at its best threshold."""
    theirs = replace(await evaluator.agent.in_service(), confidence=None)
    ours = replace(theirs, encoder=tagger)
    ours = replace(ours, encoder_threshold=await fit_threshold(evaluator, ours))
    most = math.inf if theirs.encoder else MOST_TESTED
    # As a tie would pass too, a lead need not be overwhelming to end the test.
    evidence = await compare(EvalSuite(evaluator, None), ours, theirs, report, most, SIGNIFICANT)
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
        threshold=ours.encoder_threshold,
    )


def decide(evidence: Evidence, *, replaces_one: bool) -> tuple[bool, str]:
    """Whether to promote, and why. It need not gain if it is faster, or has newer examples."""
    cheaper = evidence.tokens < CHEAPER * evidence.incumbent_tokens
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
