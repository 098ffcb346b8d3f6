"""Knowledge: which of an agent's tips, skills and tools are in force, version by version."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from habitd.store.events import Noted, Revised


@dataclass(frozen=True)
class Knowledge:
    """A set of notes, given as its differences from the notes that are in force by default."""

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
    """The knowledge in force for each adapter, folded from `Revised` events.

    Notes that an adapter absorbed or was promoted with are recorded for that adapter alone, so a
    rollback or a new base model undoes both without another event.
    """

    def __init__(self) -> None:
        self.history: list[Revised] = []
        self.adopted = frozenset[str]()  # for all weights
        self.own: dict[str | None, Knowledge] = {}
        self.ever = Knowledge()  # adopted for any weights
        self.unmeasured = set[str | None]()  # adapters that were promoted over some knowledge

    def of(self, adapter: str | None) -> Knowledge:
        own = self.own.get(adapter, Knowledge())
        return replace(own, adopted=self.adopted | own.adopted)

    def apply(self, event: Revised) -> None:
        self.history.append(event)
        self.ever = self.ever.adopting(event.adopted)
        adapter, archived = event.adapter, frozenset(event.archived or ())
        match event.cause:
            case "promotion":
                self.own[adapter] = Knowledge(frozenset(event.adopted), archived)
                self.unmeasured.add(adapter)
            case "measure":
                self.own[adapter] = replace(self.own[adapter], archived=archived)
                self.unmeasured.discard(adapter)
            case _:
                self.adopted = self.adopted.union(event.adopted)
                if adapter in self.own:
                    self.own[adapter] = self.own[adapter].adopting(event.adopted)

    def insist(self, id: str, noted: Noted) -> None:
        """Puts a note that the owner pinned or restored in force for all adapters, untested."""
        if noted.view:
            self.adopted, self.ever = self.adopted | {id}, self.ever.adopting([id])
        self.own = {a: replace(own, archived=own.archived - {id}) for a, own in self.own.items()}
