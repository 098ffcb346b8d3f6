"""What the agent has made of a message."""

from dataclasses import dataclass

from habitd.daemon.home.clauses import Clause
from habitd.daemon.home.meaning import Meaning
from habitd.store.records import Call

_NOT_UNDERSTOOD = ("other", "unknown", "what", "later", "unable")


@dataclass(frozen=True)
class Decision:
    language: str
    meaning: Meaning
    taught: tuple[Call, ...] = ()  # calls that come before those of the orders
    memories: tuple[str, ...] = ()  # that it rests on
    corrects: int = 0  # how many turns back the sentence is whose right answer this is
    said: tuple[Clause, ...] = ()  # with what they took from the turn before

    @property
    def problem(self) -> str | None:
        """Why there is no call, as the key of a reply."""
        found = self.meaning.problem
        return found.reply if found and not (self.meaning.orders or self.taught) else None

    @property
    def is_understood(self) -> bool:
        return self.problem not in _NOT_UNDERSTOOD
