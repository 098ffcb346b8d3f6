"""Paired tests on held-out tasks: of a deployment against the incumbent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from habitd.daemon.agent.router import Deployment
from habitd.daemon.evaluation.evaluator import ENOUGH, Trial, cache_key
from habitd.daemon.evaluation.suite import EvalSet, EvalSuite
from habitd.daemon.models.base import BATCH
from habitd.daemon.stats import sign_flip_test
from habitd.store.events import Update

SIGNIFICANT = 0.05
OVERWHELMING = 0.001  # strict enough that stopping early on it barely adds false promotions
CHEAPER = 0.8  # of the incumbent's tokens, below which a tie is promoted


@dataclass
class Evidence:
    """How a candidate scored on each held-out task, against the incumbent."""

    held_out: int
    gains: list[float] = field(default_factory=list)  # its score less the incumbent's
    tokens: int = 0
    incumbent_tokens: int = 0
    owners_lead: float = 0  # the lead on the owner's own tasks
    successes: int = 0  # tasks that the incumbent got wholly right
    preserved: int = 0  # those of them that the candidate did too
    changed: dict[int, bool] = field(default_factory=dict)  # the owner's tasks: better, or worse
    decisive: float = OVERWHELMING  # the p-value of a lead at which testing stops

    @property
    def tested(self) -> int:
        return len(self.gains)

    @property
    def fixed(self) -> int:
        return sum(gain > 0 for gain in self.gains)

    @property
    def broke(self) -> int:
        return sum(gain < 0 for gain in self.gains)

    @property
    def lead(self) -> float:
        """The sum of the gains, rounded so that a tie is 0."""
        return round(math.fsum(self.gains), 9)

    @property
    def update(self) -> Update:
        wrong = {"errors": self.tested - self.successes, "corrected": self.fixed}
        return Update(**wrong, successes=self.successes, preserved=self.preserved)

    @property
    def settled(self) -> bool:
        """Whether the remaining tasks can be spared: one side is far ahead, or no lead can come."""
        if self.lead >= 0:
            return sign_flip_test(self.gains) < self.decisive
        hopeless = self.lead + self.held_out - self.tested <= 0
        return hopeless or sign_flip_test([-gain for gain in self.gains]) < OVERWHELMING

    def describe(self) -> str:
        tasks = f"of {self.tested} held-out tasks"
        if {*self.gains} <= {-1, 0, 1}:
            return f"fixed {self.fixed} and broke {self.broke} {tasks}"
        return (
            f"scored higher on {self.fixed} and lower on {self.broke} {tasks}, "
            f"for a mean gain of {self.lead / self.tested:+.3f}"
        )


@dataclass(frozen=True)
class GateDecision:
    promoted: bool
    reason: str
    provisional: bool = False


def decide(evidence: Evidence) -> GateDecision:
    if not evidence.tested:
        return GateDecision(False, "no graded task is held out yet, so nothing can show a gain")
    p, score = sign_flip_test(evidence.gains), evidence.describe()
    if evidence.owners_lead < 0 <= evidence.lead:
        return GateDecision(
            False,
            f"{score}: its gain is on quests or upstream's answers, and it lost on your own tasks",
        )
    if p < SIGNIFICANT:
        return GateDecision(True, f"{score}: a significant gain (p = {p:.2g})")
    if evidence.held_out < ENOUGH and evidence.lead > 0:
        return GateDecision(
            True, f"{score}: too few to be sure, so it is provisional", provisional=True
        )
    cheaper = evidence.tokens < CHEAPER * evidence.incumbent_tokens
    if evidence.held_out >= ENOUGH and evidence.lead >= 0 and cheaper:
        return GateDecision(True, f"{score}: a tie, at clearly fewer tokens")
    return GateDecision(False, f"{score}: no significant gain (p = {p:.2g})")


async def compare(
    suite: EvalSuite,
    ours: Deployment,
    theirs: Deployment,
    report: Callable[[float], None] = lambda _: None,
    most: float = math.inf,
    decisive: float = OVERWHELMING,
) -> Evidence:
    """Runs both on the held-out tasks, until the result is settled or `most` are tested."""
    evidence = Evidence(held_out=suite.held_out, decisive=decisive)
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
        pairs = [*zip(now, before, strict=True)]
        evidence.gains += [new.score - old.score for new, old in pairs]
        evidence.successes += sum(old.right for old in before)
        evidence.preserved += sum(old.right and new.right for new, old in pairs)
        if eval_set is suite.evaluator:  # in a quest, giving up is what costs the fewest tokens
            own = zip(batch, evidence.gains[-len(batch) :], strict=True)
            gained = math.fsum(gain for task, gain in own if not task.upstream)
            evidence.owners_lead = round(evidence.owners_lead + gained, 9)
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
