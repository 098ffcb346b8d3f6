"""Knowledge: which of an agent's tips, skills and tools are in force, version by version."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from habitd.store.events import Noted, Revised


@dataclass(frozen=True)
class Knowledge:
    """A set of notes, as what sets it apart from those that are in force by default."""

    adopted: frozenset[str] = frozenset()  # shown without further proof
    archived: frozenset[str] = frozenset()
    exclusive: bool = False  # none of the agent's notes but the adopted

    def admits(self, id: str, noted: Noted) -> bool:
        usual = noted.author == "owner" or not (self.exclusive or noted.view)
        return (usual or id in self.adopted) and id not in self.archived

    def adopting(self, ids: Iterable[str]) -> "Knowledge":
        new = frozenset(ids)
        return replace(self, adopted=self.adopted | new, archived=self.archived - new)


NO_KNOWLEDGE = Knowledge(exclusive=True)


class Versions:
    """An adoption holds for all weights, and an archive only for the adapter that absorbed it.

    So a rollback, or another base model, brings the archived back with no event of its own.
    """

    def __init__(self) -> None:
        self.history: list[Revised] = []
        self.adopted = frozenset[str]()
        self.archives: dict[str | None, frozenset[str]] = {}
        self.unmeasured = set[str | None]()  # adapters that were promoted over some knowledge

    def of(self, adapter: str | None) -> Knowledge:
        return Knowledge(self.adopted, self.archives.get(adapter, frozenset()))

    def apply(self, event: Revised) -> None:
        self.history.append(event)
        self.adopted = self.adopted.union(event.adopted)
        if event.archived is not None:
            self.archives[event.adapter] = frozenset(event.archived)
        elif event.adapter in self.archives:
            self.archives[event.adapter] -= set(event.adopted)
        if event.cause == "promotion":
            self.unmeasured.add(event.adapter)
        elif event.cause == "measure":
            self.unmeasured.discard(event.adapter)

    def insist(self, id: str, noted: Noted) -> None:
        """The owner's word needs no proof."""
        self.adopted |= {id} if noted.view else set()
        self.archives = {adapter: ids - {id} for adapter, ids in self.archives.items()}
