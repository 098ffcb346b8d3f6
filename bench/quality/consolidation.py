"""Alternatives to `Rounds`: other writers of notes, and other ways to make knowledge of them."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from habitd.daemon.agent.router import Deployment
from habitd.daemon.evaluation.evaluator import Trial
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.learning.knowledge.induction import Finding
from habitd.daemon.learning.knowledge.optimisers import LocalOptimiser, Optimiser
from habitd.daemon.learning.knowledge.rounds import ReplayResults, Rounds
from habitd.daemon.learning.knowledge.rule_optimiser import RuleOptimiser
from habitd.store.events import Evolved, Noted
from habitd.store.experience import Memory
from habitd.store.notes import Note


class MeanGain(Rounds):
    async def consolidate(self, findings: ReplayResults) -> list[Noted]:
        return [notes[0].noted for _, notes in findings.helpful(fmean)]


class BestView(Rounds):
    async def consolidate(self, findings: ReplayResults) -> list[Noted]:
        totals = [*map(sum, zip(*(one.gains for one in findings.replays), strict=True))]
        best = findings.views[totals.index(max(totals))]
        return [note.noted for note in best] if max(totals) > 0 else []


class MergeAll(Rounds):
    async def consolidate(self, findings: ReplayResults) -> list[Noted]:
        return [note.noted for notes in findings.views for note in notes]


class AcceptAll(Rounds):
    """As ReasoningBank and ACE do: a lesson from each failure, with no replay or validation."""

    async def settle(
        self,
        round: Evolved,
        incumbent: Deployment,
        views: Sequence[Sequence[Note]],
        solved: Sequence[tuple[Memory, Trial]],
    ) -> Evolved:
        kept = await self.keep(note.noted for note in views[0])
        return round.model_copy(update={"kept": kept, "adopted": kept})


class InWords(Rounds):
    """The local model's notes, where habitd would look for rules. Labels need no reader."""

    def __init__(self, suite: EvalSuite, _: Optimiser, *rest: Any) -> None:
        super().__init__(suite, LocalOptimiser(suite.evaluator.agent, reader=None), *rest)


class MentorsRules(Rounds):
    """Only the rules that the mentor proposes."""

    def __init__(self, suite: EvalSuite, usual: RuleOptimiser, *rest: Any) -> None:
        super().__init__(suite, _Proposals(usual.agent, usual.mentor, None), *rest)


class _Proposals(RuleOptimiser):
    async def induced(self, task: Memory, effect: object) -> list[Finding]:
        return []


METHODS = {
    "evolved": Rounds,
    "accept_all": AcceptAll,
    "mean_gain": MeanGain,
    "best_view": BestView,
    "merge_all": MergeAll,
}
