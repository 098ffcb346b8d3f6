"""Runs a candidate and the incumbent on the same tasks, and gathers the evidence."""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from habitd.daemon.agent.router import Deployment
from habitd.daemon.background import NO_DEADLINE, Deadline
from habitd.daemon.evaluation.evaluator import cache_key
from habitd.daemon.evaluation.gate import Evidence
from habitd.daemon.evaluation.suite import EvalSet, EvalSuite
from habitd.daemon.models.base import BATCH
from habitd.store.experience import Memory

FEWEST = 2 * BATCH  # tasks that are tested whatever the deadline
TUNED_AT = (8, 16, 32, 56, 112, 224)  # tasks

Tune = Callable[[Deployment, Sequence[Memory]], Awaitable[Deployment]]
"""From a deployment and tasks, to the same with thresholds that are fitted on those tasks."""


async def compare(
    suite: EvalSuite,
    ours: Deployment,
    theirs: Deployment,
    report: Callable[[float], None] = lambda _: None,
    most: float = math.inf,
    *,
    evidence: Evidence | None = None,
    tune: Tune | None = None,
    deadline: Deadline = NO_DEADLINE,
) -> Evidence:
    """Adds to the evidence until it is settled, `most` tasks are tested or the deadline passes.

    `tune` sets our thresholds from the tasks that have been tested, so no task judges a threshold
    that it helped to set.
    """
    evidence = evidence or Evidence(0)
    evidence.held_out, start = evidence.tested + suite.held_out, evidence.tested
    differing = [(one, await _differing(one, ours, theirs, tune)) for one in suite.all]
    batches = (
        (eval_set, tasks[:at], tasks[at : at + BATCH])
        for eval_set, tasks in differing
        for at in range(0, len(tasks), BATCH)
    )
    for eval_set, earlier, batch in batches:
        late = deadline.passed and evidence.tested >= start + FEWEST
        if late or evidence.settled or evidence.tested >= most or (evidence.hopeless and not start):
            break
        own = eval_set is suite.evaluator
        if tune and own and len(earlier) in TUNED_AT:
            ours = await tune(ours, earlier)
        now, before = await eval_set.run(ours, batch), await eval_set.run(theirs, batch)
        for task, new, old in zip(batch, now, before, strict=True):
            evidence.add_pair(task.seq if own else 0, new, old, owners=own and not task.upstream)
        report(evidence.tested / evidence.held_out)
    return evidence


async def _differing(
    eval_set: EvalSet, ours: Deployment, theirs: Deployment, tune: Tune | None
) -> list[Any]:
    """The tasks that could go another way. With the same weights, their prompts must differ."""
    if tune or ours.gguf != theirs.gguf:
        return eval_set.tasks
    return [
        task
        for task in eval_set.tasks
        if cache_key(ours, await eval_set.recall(task, ours))
        != cache_key(theirs, await eval_set.recall(task, theirs))
    ]
