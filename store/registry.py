"""Which of an agent's adapters and encoders are in service."""

import math
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import get_args

from habitd.store import adapters
from habitd.store.cycles import KEPT
from habitd.store.events import ConfidenceFitted, Part, ThresholdsFitted, Trained
from habitd.store.experience import split_hash
from habitd.store.folder import Folder
from habitd.store.reader import Reader


@dataclass(frozen=True)
class Serving:
    adapter: str | None = None
    gguf: str | None = None
    skipped: tuple[str, ...] = ()  # why newer promoted adapters are not served


@dataclass(frozen=True)
class ServedEncoder:
    id: str
    path: Path
    saw: int  # it knows no feedback after this event
    held_out_below: float = 0.0  # nor any memory with a lower draw
    threshold: float = 0.0  # the probability from which it answers alone


class AdapterRegistry:
    """Selects the adapter to serve: the newest that is promoted, undamaged and for this base.

    Each task reads the choice from the log, so a swap or a rollback is one atomic event, and a
    restart has nothing to restore.
    """

    def __init__(
        self,
        agent: str,
        base: str,
        setup: Callable[[], str],
        folder: Folder,
        reader: Reader,
        form: str | None = None,
    ) -> None:
        """`form` is what an encoder must be made for, to answer alone. With None, none serves."""
        self.base, self.form, self._setup = base, form, setup
        self._agent, self._folder, self._reader = agent, folder, reader

    def setup(self) -> str:
        """A key that changes with anything that invalidates a calibration."""
        newest = self._reader.cycles.retrievers(self._agent)[:1]
        return " ".join([self._setup(), *(retriever.sha256 for _, retriever in newest)])

    def confidence_setup(self, encoder: ServedEncoder | None = None) -> str:
        """As `setup`, for confidence, which depends on the served encoder too."""
        encoder = encoder or self.encoder()
        return f"{self.setup()} {encoder.id} {encoder.threshold}" if encoder else self.setup()

    def encoder(self) -> ServedEncoder | None:
        """The newest encoder that is promoted and undamaged."""
        for id, sha256, _ in self._encoders():
            if not self._encoder_fault(id, sha256):
                verdict, saw, below, form = self._reader.cycles.encoder(self._agent, id)
                threshold = (verdict.threshold or 0.0) if form == self.form else math.inf
                return ServedEncoder(id, self.home(id) / adapters.ENCODER, saw, below, threshold)
        return None

    def damaged_encoders(self) -> list[str]:
        """Why the newest promoted encoder is not served, if it is not."""
        faults = (self._encoder_fault(id, sha256) for id, sha256, _ in islice(self._encoders(), 1))
        return [*filter(None, faults)]

    def prune(self) -> None:
        """Deletes the files of old adapters and encoders, but not of the newest still promoted."""
        kept = {id for part in get_args(Part) for id, *_ in islice(self._promoted(part), KEPT)}
        kept |= {id for id, _ in self._reader.cycles.retrievers(self._agent)}
        for id in {*self._reader.cycles.prunable(self._agent)} - kept:
            shutil.rmtree(self.home(id), ignore_errors=True)

    def is_pruned(self, id: str) -> bool:
        return not self.home(id).exists() and id in self._reader.cycles.prunable(self._agent)

    def shadowing(self) -> str | None:
        """The latest adapter, if it is refused for now and its test against the served is open."""
        if not (logged := self.all()):
            return None
        last, rolled_back = logged[-1], {one.id for one in logged if one.state == "rolled back"}
        test = last.verdict.open_test if last.verdict and last.state == "refused" else None
        current = last.trained.base == self.base and last.trained.parent not in rolled_back
        return last.id if test and current and test.against == self.serving().adapter else None

    def gives_away(self, adapter: str, input: str) -> bool:
        """Whether the adapter splits the traffic with its incumbent, which gets this input."""
        split = self._reader.cycles.is_split(self._agent, adapter)
        return split and split_hash(f"{adapter} {input}") < 0.5

    def _promoted(self, part: Part = "adapter") -> Iterator[tuple[str, str, str]]:
        """Id, SHA-256 and base of those that are promoted and not pruned, the newest first."""
        promoted = self._reader.cycles.promoted(self._agent, part)
        return (one for one in promoted if not self.is_pruned(one[0]))

    def _encoders(self) -> Iterator[tuple[str, str, str]]:
        return self._promoted("encoder") if self.form else iter(())

    def _encoder_fault(self, id: str, sha256: str) -> str | None:
        return adapters.fault(self._folder, self._agent, id, sha256, adapters.ENCODER)

    def retriever(self, embedder: str) -> Path | None:
        """The file of the newest undamaged retriever that was tuned from this embedder."""
        for id, one in self._reader.cycles.retrievers(self._agent):
            whose = (self._folder, self._agent, id, one.sha256, adapters.RETRIEVER)
            if one.embedder == embedder and not adapters.fault(*whose):
                return self.home(id) / adapters.RETRIEVER
        return None

    def all(self, part: Part | None = "adapter") -> list[adapters.Adapter]:
        """The oldest first. None gives both adapters and encoders."""
        logged = self._reader.cycles.adapters(self._agent)
        return [one for one in logged if part in (None, one.trained.part)]

    def trained(self, adapter: str | None) -> Trained | None:
        return next((one.trained for one in self.all() if one.id == adapter), None)

    def home(self, adapter: str) -> Path:
        return adapters.home(self._folder, self._agent, adapter)

    def gguf(self, adapter: str) -> str:
        return str(self.home(adapter) / adapters.SERVED)

    def install(self, adapter: str, source: Path, part: Part = "adapter") -> str:
        return adapters.install(self._folder, self._agent, adapter, source, part)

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
        promoted = [*self._promoted()]
        return min(promoted, key=lambda one: one[2] != self.base)[0] if promoted else None

    def last_change(self, retriever: Path | None) -> list[str]:
        """What a rollback withdraws: all that the last cycle to change anything put in service.

        The adapter comes first. An adapter that was refused counts if this retriever is its.
        """
        newest, encoders = self.newest(), [id for id, *_ in self._encoders()]
        in_service = [
            one
            for one in self.all(None)
            if one.id == newest
            or one.id in encoders
            or (retriever and retriever.parent.name == one.id and one.state != "promoted")
        ]
        return [one.id for one in in_service[::-1] if one.trained.saw == in_service[-1].trained.saw]

    def serving(self, without: str | None = None) -> Serving:
        skipped, promoted = list[str](), self._reader.cycles.promoted(self._agent)
        for id, sha256, base in promoted:
            if id == without or base != self.base or self.is_pruned(id):
                continue
            if not (fault := adapters.fault(self._folder, self._agent, id, sha256)):
                return Serving(id, self.gguf(id), tuple(skipped))
            skipped.append(fault)
        if promoted and all(base != self.base for _, _, base in promoted):
            skipped.append(
                f"the adapters of {self._agent} were trained for another base model, and are not "
                f"served: the daemon trains a new one, as does `habitd train {self._agent}`"
            )
        return Serving(skipped=tuple(skipped))

    def confidence(
        self, adapter: str | None, encoder: ServedEncoder | None = None
    ) -> ConfidenceFitted | None:
        """`encoder` is the served one, if the caller has looked it up already."""
        return self._reader.cycles.confidence(self._agent, self.confidence_setup(encoder), adapter)

    def thresholds(self, adapter: str | None) -> ThresholdsFitted | None:
        return self._reader.cycles.thresholds(self._agent, self.setup(), adapter)
