"""The evidence on each of one agent's memories, read from the log when it is needed."""

from dataclasses import dataclass
from statistics import fmean

from cachetools import LRUCache

from habitd.daemon.memory import attribution
from habitd.store.experience import SEEING, Blind
from habitd.store.notes import Catalogue
from habitd.store.reader import Reader, Sample

LATEST = 400  # samples of one memory
SEASONED = 3  # graded picks; until then a memory is never left out, so a correction counts at once
LATELY, POOR = 6, 1 / 3  # picks, and a mean reward over them that makes a memory suspect


@dataclass(frozen=True)
class Worth:
    value: float | None
    samples: tuple[Sample, ...]

    @property
    def rewards(self) -> list[float]:
        """Of the live tasks that it was picked for."""
        return [one.reward for one in self.samples if one.picked and not one.paired]

    @property
    def seasoned(self) -> bool:
        return len(self.rewards) >= SEASONED

    @property
    def failing(self) -> bool:
        return self.seasoned and fmean(self.rewards[:LATELY]) <= POOR


class Ledger:
    def __init__(self, agent: str, reader: Reader, catalogue: Catalogue) -> None:
        self._agent, self._reader, self._catalogue = agent, reader, catalogue
        self._cache: LRUCache[str, list[Sample]] = LRUCache(1024)
        self._seen = 0

    def catch_up(self) -> None:
        if (last := self._reader.last_sample()) != self._seen:
            self._cache.clear()
            self._seen = last

    def worth(self, memory: str, adapter: str | None, blind: Blind = SEEING) -> Worth:
        """Since it was last restored. Earlier adapters count until this one gives a measure."""
        if memory not in self._cache:
            self._cache[memory] = self._reader.samples(self._agent, memory, LATEST)
        standing, note = self._catalogue.standing(memory), self._catalogue.notes.get(memory)
        since = standing.since if standing.state == "live" else 0
        samples = [s for s in self._cache[memory] if s.seq > since and not blind.hides(s.draw)]
        level = note.noted.level if note else "trajectory"
        present = [sample for sample in samples if sample.adapter == adapter]
        if (value := attribution.value(level, attribution.grouped(present))) is None:
            value = attribution.value(level, attribution.grouped(samples))
        return Worth(value, tuple(samples))
