"""What a memory is worth, from how tasks went with it and without it (OPD-Evolver's V)."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from cachetools import LRUCache

from habitd.daemon.stats import sign_test
from habitd.store.experience import NO_HOLDOUT, HoldoutFilter
from habitd.store.notes import Catalogue
from habitd.store.reader import Reader, Sample

ALPHA = {"tool": 1.2, "skill": 1.0, "trajectory": 0.9, "tip": 0.8}

# Lax for a test, since retiring can be undone and harm goes on until then. Three losses and no
# win is the least that passes.
HARM_P_VALUE = 0.125
CLEAR_LEAD = 2  # replayed answers made better, beyond those made worse
NEGLIGIBLE = 0.02  # a change in a score that makes an answer neither, as a comma does to chrF
FEWEST, DEVIATIONS = 5, 2.33  # for live picks: samples on each side, and standard errors

LATEST = 400  # samples of one memory
ESTABLISHED = 3  # graded picks before a memory may be left out, so a correction counts at once
RECENT, POOR = 6, 1 / 3  # picks, and a mean reward over them that makes a memory suspect


def weighted_mean(samples: Sequence[Sample]) -> float:
    """The mean reward, weighted by inverse propensity to undo the selector's bias."""
    weights = list(map(_weight, samples))
    return sum(w * one.reward for w, one in zip(weights, samples, strict=True)) / sum(weights)


def value(level: str, groups: Iterable[Sequence[Sample]]) -> float | None:
    """A memory's V. None, not zero, if no group has it both picked and passed over."""
    advantage, picks, measured = 0.0, 0, False
    for group in groups:
        picked, passed = _sides(group)
        picks += len(picked)
        if picked and passed:
            share = len(picked) / (len(picked) + len(passed))
            advantage += share * (weighted_mean(picked) - weighted_mean(passed))
            measured = True
    return ALPHA[level] * (1 - 1 / math.sqrt(1 + picks)) * advantage if measured else None


def grouped(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Rewards compare only under one adapter, and replays only with replays."""
    groups = defaultdict[object, list[Sample]](list)
    for sample in samples:
        groups[sample.adapter, sample.paired].append(sample)
    return list(groups.values())


def replay_gains(samples: Iterable[Sample]) -> list[int]:
    """For each replay: 1 if the memory made the answer better, -1 if worse, else 0."""
    gains = defaultdict[int, float](float)
    for sample in samples:
        if sample.paired:
            gains[sample.seq] += sample.reward if sample.picked else -sample.reward
    return [(gain > NEGLIGIBLE) - (gain < -NEGLIGIBLE) for gain in gains.values()]


def harm(samples: Sequence[Sample]) -> str | None:
    """The evidence that a memory does harm, if that is strong enough to act on."""
    gains = replay_gains(samples)
    if sign_test(broke := gains.count(-1), fixed := gains.count(1)) <= HARM_P_VALUE:
        return f"it broke {broke} and fixed {fixed} of {len(gains)} replayed tasks"
    for with_it, without in _clear_differences(samples):
        if with_it < without:
            return f"the mean reward was {with_it:.2f} with it and {without:.2f} without"
    return None


def proven(samples: Sequence[Sample]) -> bool:
    """Whether a memory helps beyond luck. A value above zero may come from one good task."""
    live = (with_it > without for with_it, without in _clear_differences(samples))
    return sum(replay_gains(samples)) >= CLEAR_LEAD or any(live)


def _clear_differences(samples: Sequence[Sample]) -> Iterator[tuple[float, float]]:
    """The mean rewards of live tasks with a memory and without, where they differ beyond noise."""
    for group in grouped(sample for sample in samples if not sample.paired):
        picked, passed = _sides(group)
        if min(len(picked), len(passed)) >= FEWEST:
            with_it, without = weighted_mean(picked), weighted_mean(passed)
            pooled = sum(one.reward for one in picked + passed) / len(picked + passed)
            sizes = 1 / _effective_size(picked) + 1 / _effective_size(passed)
            error = math.sqrt(pooled * (1 - pooled) * sizes)
            if abs(with_it - without) > DEVIATIONS * error:
                yield with_it, without


def _sides(group: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """The picked and the passed-over samples, less certain picks, which have no comparison."""
    uncertain = [sample for sample in group if sample.chance < 1]
    return [one for one in uncertain if one.picked], [one for one in uncertain if not one.picked]


def _weight(sample: Sample) -> float:
    return 1 / (sample.chance if sample.picked else 1 - sample.chance)


def _effective_size(samples: Sequence[Sample]) -> float:
    """Kish's effective sample size."""
    weights = list(map(_weight, samples))
    return sum(weights) ** 2 / sum(weight * weight for weight in weights)


@dataclass(frozen=True)
class MemoryValue:
    value: float | None
    samples: tuple[Sample, ...]

    @property
    def rewards(self) -> list[float]:
        """The rewards of the live tasks that the memory was picked for."""
        return [one.reward for one in self.samples if one.picked and not one.paired]

    @property
    def established(self) -> bool:
        return len(self.rewards) >= ESTABLISHED

    @property
    def failing(self) -> bool:
        return self.established and fmean(self.rewards[:RECENT]) <= POOR


class MemoryStats:
    def __init__(self, agent: str, reader: Reader, catalogue: Catalogue) -> None:
        self._agent, self._reader, self._catalogue = agent, reader, catalogue
        self._cache: LRUCache[str, list[Sample]] = LRUCache(1024)
        self._seen = 0

    def catch_up(self) -> None:
        if (last := self._reader.last_sample()) != self._seen:
            self.forget()
            self._seen = last

    def forget(self) -> None:
        self._cache.clear()

    def value_of(
        self, memory: str, adapter: str | None, holdout: HoldoutFilter = NO_HOLDOUT
    ) -> MemoryValue:
        """Counts from the last restore. Earlier adapters count until this one gives a measure."""
        if memory not in self._cache:
            self._cache[memory] = self._reader.samples(self._agent, memory, LATEST)
        standing, note = self._catalogue.standing(memory), self._catalogue.notes.get(memory)
        since = standing.since if standing.state == "live" else 0
        samples = [s for s in self._cache[memory] if s.seq > since and not holdout.hides(s.draw)]
        level = note.noted.level if note else "trajectory"
        present = [sample for sample in samples if sample.adapter == adapter]
        if (measured := value(level, grouped(present))) is None:
            measured = value(level, grouped(samples))
        return MemoryValue(measured, tuple(samples))
