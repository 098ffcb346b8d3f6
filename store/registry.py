"""Which of an agent's adapters is in service."""

import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from habitd.store import adapters
from habitd.store.events import ConfidenceFitted, ThresholdsFitted, Trained
from habitd.store.folder import Folder
from habitd.store.reader import Reader


@dataclass(frozen=True)
class Serving:
    adapter: str | None = None
    gguf: str | None = None
    thresholds: ThresholdsFitted | None = None
    skipped: tuple[str, ...] = ()  # why newer promoted adapters are not served


class AdapterRegistry:
    """Selects the adapter to serve: the newest that is promoted, undamaged and for this base.

    Each task reads the choice from the log, so a swap or a rollback is one atomic event, and a
    restart has nothing to restore.
    """

    def __init__(
        self, agent: str, base: str, setup: Callable[[], str], folder: Folder, reader: Reader
    ) -> None:
        self.base, self._setup = base, setup
        self._agent, self._folder, self._reader = agent, folder, reader

    def setup(self) -> str:
        """A key that changes with anything that invalidates a calibration."""
        newest = self._reader.cycles.retrievers(self._agent)[:1]
        return " ".join([self._setup(), *(retriever.sha256 for _, retriever in newest)])

    def retriever(self, embedder: str) -> Path | None:
        """The file of the newest undamaged retriever that was tuned from this embedder."""
        for id, one in self._reader.cycles.retrievers(self._agent):
            whose = (self._folder, self._agent, id, one.sha256, adapters.RETRIEVER)
            if one.embedder == embedder and not adapters.fault(*whose):
                return self.home(id) / adapters.RETRIEVER
        return None

    def all(self) -> list[adapters.Adapter]:
        return self._reader.cycles.adapters(self._agent)

    def trained(self, adapter: str | None) -> Trained | None:
        return next((one.trained for one in self.all() if one.id == adapter), None)

    def home(self, adapter: str) -> Path:
        return adapters.home(self._folder, self._agent, adapter)

    def gguf(self, adapter: str) -> str:
        return str(self.home(adapter) / adapters.SERVED)

    def install(self, adapter: str, source: Path) -> str:
        return adapters.install(self._folder, self._agent, adapter, source)

    def checkpoint(self, stage: int) -> str:
        """The name of an adapter that a cycle is still training."""
        return f"stage-{stage}"

    def drop_checkpoints(self, but: Collection[str | None] = ()) -> None:
        for path in [*self.home(self.checkpoint(0)).parent.glob("stage-*")]:
            if path.name not in but:
                shutil.rmtree(path, ignore_errors=True)

    def is_intact(self, adapter: str, sha256: str) -> bool:
        return not adapters.fault(self._folder, self._agent, adapter, sha256)

    def newest(self) -> str | None:
        """The last promoted adapter, servable or not. Adapters for this base come first."""
        promoted = self._reader.cycles.promoted(self._agent)
        return min(promoted, key=lambda one: one[2] != self.base)[0] if promoted else None

    def last_change(self, retriever: Path | None) -> str | None:
        """The rollback target: `newest`, or a later unpromoted adapter with this retriever."""
        newest = self.newest()
        for one in reversed(self.all()):
            alone = retriever and retriever.parent.name == one.id and one.state != "promoted"
            if alone or one.id == newest:
                return one.id
        return None

    def serving(self, without: str | None = None) -> Serving:
        skipped, promoted = list[str](), self._reader.cycles.promoted(self._agent)
        for id, sha256, base in promoted:
            if id == without or base != self.base:
                continue
            if not (fault := adapters.fault(self._folder, self._agent, id, sha256)):
                return Serving(id, self.gguf(id), self.thresholds(id), tuple(skipped))
            skipped.append(fault)
        if promoted and all(base != self.base for _, _, base in promoted):
            skipped.append(
                f"the adapters of {self._agent} were trained for another base model, and are not "
                f"served: the daemon trains a new one, as does `habitd train {self._agent}`"
            )
        return Serving(thresholds=self.thresholds(None), skipped=tuple(skipped))

    def confidence(self, adapter: str | None) -> ConfidenceFitted | None:
        return self._reader.cycles.confidence(self._agent, self.setup(), adapter)

    def thresholds(self, adapter: str | None) -> ThresholdsFitted | None:
        return self._reader.cycles.thresholds(self._agent, self.setup(), adapter)
