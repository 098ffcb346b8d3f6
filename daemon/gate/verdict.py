"""The paired test of an adapter or of knowledge: as served, against the incumbent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from habitd.daemon.agent.policy import BATCH
from habitd.daemon.gate.papers import Paper, Papers
from habitd.daemon.gate.trials import Contender, Trial, sight
from habitd.daemon.stats import sign_test
from habitd.store.events import Update

SIGNIFICANT = 0.05
OVERWHELMING = 0.001  # strict enough that stopping early on it barely adds false promotions
ENOUGH = 50  # held-out tasks; with fewer, even a ten-point gain can hardly be significant
CHEAPER = 0.8


@dataclass
class Evidence:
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
class Decision:
    promoted: bool
    reason: str
    provisional: bool = False


def decide(evidence: Evidence) -> Decision:
    if not evidence.tested:
        return Decision(False, "no graded task is held out yet, so nothing can show a gain")
    p = sign_test(evidence.fixed, evidence.broke)
    score = f"fixed {evidence.fixed} and broke {evidence.broke} of {evidence.tested} held-out tasks"
    if evidence.owners_lead < 0 <= evidence.lead:
        return Decision(False, f"{score}: its gain is on quests, and it lost on your own tasks")
    if p < SIGNIFICANT:
        return Decision(True, f"{score}: a significant gain (p = {p:.2g})")
    if evidence.held_out < ENOUGH and evidence.fixed > evidence.broke:
        return Decision(
            True, f"{score}: too few to be sure, so it is provisional", provisional=True
        )
    cheaper = evidence.tokens < CHEAPER * evidence.incumbent_tokens
    if evidence.held_out >= ENOUGH and evidence.fixed >= evidence.broke and cheaper:
        return Decision(True, f"{score}: a tie, at clearly fewer tokens")
    return Decision(False, f"{score}: no significant gain (p = {p:.2g})")


async def weigh(
    papers: Papers,
    ours: Contender,
    theirs: Contender,
    report: Callable[[float], None] = lambda _: None,
    most: float = math.inf,
) -> Evidence:
    evidence = Evidence(held_out=papers.held_out)
    telling = [(paper, await _telling(paper, ours, theirs)) for paper in papers.all]
    batches = (
        (paper, tasks[start : start + BATCH])
        for paper, tasks in telling
        for start in range(0, len(tasks), BATCH)
    )
    for paper, batch in batches:
        if evidence.settled or evidence.tested >= most:
            break
        now, before = await paper.in_full(ours, batch), await paper.in_full(theirs, batch)
        evidence.tested += len(batch)
        evidence.successes += sum(old.right for old in before)
        evidence.fixed += sum(new.right > old.right for new, old in zip(now, before, strict=True))
        evidence.broke += sum(new.right < old.right for new, old in zip(now, before, strict=True))
        if paper is papers.trials:  # in a quest, giving up is what costs the fewest tokens
            evidence.owners_lead = evidence.lead
            paired = zip(batch, now, before, strict=True)
            evidence.changed |= {
                t.seq: new.right for t, new, old in paired if new.right != old.right
            }
            evidence.tokens += _tokens(now)
            evidence.incumbent_tokens += _tokens(before)
        report(evidence.tested / evidence.held_out)
    return evidence


async def _telling(paper: Paper, ours: Contender, theirs: Contender) -> list[Any]:
    """With the same weights, only a task that is shown something else can go another way."""
    if ours.adapter != theirs.adapter:
        return paper.tasks
    return [
        task
        for task in paper.tasks
        if sight(ours, await paper.recall(task, ours))
        != sight(theirs, await paper.recall(task, theirs))
    ]


def _tokens(trials: Sequence[Trial]) -> int:
    return sum(trial.outcome.prompt_tokens + trial.outcome.output_tokens for trial in trials)
