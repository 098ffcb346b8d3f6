"""Alternatives to `Rounds`: other ways to turn the same candidate notes into knowledge."""

from collections.abc import Sequence
from statistics import fmean

from habitd.daemon.agent.router import Deployment
from habitd.daemon.evaluation.evaluator import Trial
from habitd.daemon.learning.knowledge.rounds import ReplayResults, Rounds
from habitd.daemon.learning.practice.sources import trainable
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


class LeaveOneOut(Rounds):
    """Validates on every verified task, each without the notes that came of it."""

    async def next(self, incumbent: Deployment) -> Evolved | None:
        if all(task.draw < self._evaluator.share for task in self._evaluator.tasks):
            self._evaluator.tasks += await trainable(self.agent, self._rng)
        return await super().next(incumbent)


METHODS = {
    "evolved": Rounds,
    "accept_all": AcceptAll,
    "mean_gain": MeanGain,
    "best_view": BestView,
    "merge_all": MergeAll,
    "leave_one_out": LeaveOneOut,
}
