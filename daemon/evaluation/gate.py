"""Paired tests on held-out tasks: of a deployment against the incumbent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from habitd.daemon.agent.router import Deployment
from habitd.daemon.evaluation.evaluator import Trial, cache_key
from habitd.daemon.evaluation.suite import EvalSet, EvalSuite
from habitd.daemon.models.base import BATCH
from habitd.daemon.stats import sign_test
from habitd.store.events import Update

SIGNIFICANT = 0.05
OVERWHELMING = 0.001  # strict enough that stopping early on it barely adds false promotions
ENOUGH = 50  # held-out tasks; with fewer, even a ten-point gain can hardly be significant
CHEAPER = 0.8  # of the incumbent's tokens, below which a tie is promoted


@dataclass
class Evidence:
    """Counts of the tasks that a candidate fixed and broke, against the incumbent."""

    held_out: int
    tested: int = 0
    fixed: int = 0
    broke: int = 0
    tokens: int = 0
    incumbent_tokens: int = 0
    owners_lead: int = 0  # fixed less broken, on the owner's own tasks
    successes: int = 0  # of the incumbent
    changed: dict[int, bool] = field(default_factory=dict)  # the owner's tasks: fixed, or broken

    @property
    def lead(self) -> int:
        return self.fixed - self.broke

    @property
    def update(self) -> Update:
        wrong = {"errors": self.tested - self.successes, "corrected": self.fixed}
        return Update(**wrong, successes=self.successes, preserved=self.successes - self.broke)

    @property
    def settled(self) -> bool:
        """Whether the remaining tasks can be spared."""
        at_best = sign_test(self.fixed + self.held_out - self.tested, self.broke)
        lopsided = min(sign_test(self.fixed, self.broke), sign_test(self.broke, self.fixed))
        return lopsided < OVERWHELMING or (self.broke > self.fixed and at_best > 0.5)


@dataclass(frozen=True)
class GateDecision:
    promoted: bool
    reason: str
    provisional: bool = False


def decide(evidence: Evidence) -> GateDecision:
    if not evidence.tested:
        return GateDecision(False, "no graded task is held out yet, so nothing can show a gain")
    p = sign_test(evidence.fixed, evidence.broke)
    score = f"fixed {evidence.fixed} and broke {evidence.broke} of {evidence.tested} held-out tasks"
    if evidence.owners_lead < 0 <= evidence.lead:
        return GateDecision(False, f"{score}: its gain is on quests, and it lost on your own tasks")
    if p < SIGNIFICANT:
        return GateDecision(True, f"{score}: a significant gain (p = {p:.2g})")
    if evidence.held_out < ENOUGH and evidence.fixed > evidence.broke:
        return GateDecision(
            True, f"{score}: too few to be sure, so it is provisional", provisional=True
        )
    cheaper = evidence.tokens < CHEAPER * evidence.incumbent_tokens
    if evidence.held_out >= ENOUGH and evidence.fixed >= evidence.broke and cheaper:
        return GateDecision(True, f"{score}: a tie, at clearly fewer tokens")
    return GateDecision(False, f"{score}: no significant gain (p = {p:.2g})")


async def compare(
    suite: EvalSuite,
    ours: Deployment,
    theirs: Deployment,
    report: Callable[[float], None] = lambda _: None,
    most: float = math.inf,
) -> Evidence:
    """Runs both on the held-out tasks, until the result is settled or `most` are tested."""
    evidence = Evidence(held_out=suite.held_out)
    differing = [(eval_set, await _differing(eval_set, ours, theirs)) for eval_set in suite.all]
    batches = (
        (eval_set, tasks[start : start + BATCH])
        for eval_set, tasks in differing
        for start in range(0, len(tasks), BATCH)
    )
    for eval_set, batch in batches:
        if evidence.settled or evidence.tested >= most:
            break
        now, before = await eval_set.run(ours, batch), await eval_set.run(theirs, batch)
        evidence.tested += len(batch)
        evidence.successes += sum(old.right for old in before)
        evidence.fixed += sum(new.score > old.score for new, old in zip(now, before, strict=True))
        evidence.broke += sum(new.score < old.score for new, old in zip(now, before, strict=True))
        if eval_set is suite.evaluator:  # in a quest, giving up is what costs the fewest tokens
            evidence.owners_lead = evidence.lead
            paired = zip(batch, now, before, strict=True)
            evidence.changed |= {
                t.seq: new.score > old.score for t, new, old in paired if new.score != old.score
            }
            evidence.tokens += _tokens(now)
            evidence.incumbent_tokens += _tokens(before)
        report(evidence.tested / evidence.held_out)
    return evidence


async def _differing(eval_set: EvalSet, ours: Deployment, theirs: Deployment) -> list[Any]:
    """The tasks that could go another way. With the same weights, their prompts must differ."""
    if ours.gguf != theirs.gguf:
        return eval_set.tasks
    return [
        task
        for task in eval_set.tasks
        if cache_key(ours, await eval_set.recall(task, ours))
        != cache_key(theirs, await eval_set.recall(task, theirs))
    ]


def _tokens(trials: Sequence[Trial]) -> int:
    return sum(trial.outcome.usage.total for trial in trials)
