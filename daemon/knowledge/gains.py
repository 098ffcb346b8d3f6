"""What replays of a batch say about each task and each candidate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from habitd.daemon.gate.trials import Trial
from habitd.store.experience import Memory
from habitd.store.notes import Note

EVIDENCE = 3  # tasks that one round draws on

Score = Callable[[Sequence[float]], float]


def common_gain(gains: Sequence[float]) -> float:
    """What any two views gain at least, on average. One lucky view counts for nothing."""
    return fmean(map(min, combinations(gains, 2)))


@dataclass(frozen=True)
class Replays:
    """One task with the present knowledge, and with each view's candidate beside that."""

    task: Memory
    before: Trial
    after: Sequence[Trial]

    @property
    def gains(self) -> list[int]:
        return [trial.right - self.before.right for trial in self.after]


@dataclass(frozen=True)
class Findings:
    views: Sequence[Sequence[Note]]
    replays: Sequence[Replays]

    def helpful(self, score: Score = common_gain) -> list[tuple[Memory, list[Note]]]:
        """The best tasks, each with the notes that it gained by, if those cost no others."""
        found = []
        for task, notes in self._evidence(score, 1):
            fair = [note for note in notes if self._reach(note) >= 0]
            fair.sort(key=lambda note: (-self._reach(note), len(note.noted.text)))
            found += [(task, fair)] if fair else []
        return found

    def noisy(self) -> list[Note]:
        """The gains are negated before they are scored: C(-Δ) is not -C(Δ)."""
        return [note for _, notes in self._evidence(common_gain, -1) for note in notes]

    def _evidence(self, score: Score, sign: int) -> list[tuple[Memory, list[Note]]]:
        scored = [(score([sign * gain for gain in one.gains]), one) for one in self.replays]
        best = sorted((pair for pair in scored if pair[0] > 0), key=lambda pair: -pair[0])
        return [(one.task, self._behind(one, sign)) for _, one in best[:EVIDENCE]]

    def _behind(self, replays: Replays, sign: int) -> list[Note]:
        return [note for note, gain in self._credits(replays) if gain == sign]

    def _reach(self, note: Note) -> int:
        """Its net gain on tasks other than its own, where it all but holds the answer."""
        others = (one for one in self.replays if one.task.task != note.noted.task)
        return sum(gain for one in others for to, gain in self._credits(one) if to == note)

    def _credits(self, replays: Replays) -> Iterator[tuple[Note, int]]:
        """A task's gain goes to the note that was written on it, or else to all that it saw."""
        for notes, trial, gain in zip(self.views, replays.after, replays.gains, strict=True):
            seen = [note for note in notes if note.id in trial.outcome.picked]
            own = [note for note in seen if note.noted.task == replays.task.task]
            yield from ((note, gain) for note in own or seen)
