"""Finds a clause's entities with the help of the clauses around it, and of the turn before."""

from collections.abc import Sequence
from dataclasses import dataclass

from habitd.daemon.home.clauses import Clause
from habitd.daemon.home.house import Entity, House
from habitd.daemon.home.names import Names
from habitd.daemon.home.targets import Finder, Found
from habitd.daemon.home.words import Word


@dataclass(frozen=True)
class References:
    """`topic` are the entities of the turn before, which "it" may stand for."""

    house: House
    names: Names
    topic: tuple[Entity, ...]

    def find(self, clauses: Sequence[Clause], at: int, able: set[Entity]) -> Found:
        """A clause that names nothing speaks of what its neighbour or the turn before named."""
        clause, others = clauses[at], [*clauses[:at][::-1], *clauses[at + 1 :]]
        areas = [area for one in others for word in one.words for area in sorted(word.areas)]
        several = clause.has("plural") or (clause.has("mass") and clause.has("ask"))
        anywhere = clause.mood == "question" and several
        here = [] if anywhere and not clause.has("here") else [self.house.here]
        finder = Finder(self.names, able, [*areas, *filter(None, here)])
        words = [*clause.words]
        if clause.names_something:
            return finder.find([*words, *self._shared_kind(clauses, at)])
        if (clause.unknown and not clause.has("pronoun")) or _strange_object(clause):
            return finder.find(words)
        if clause.has("all") and not clause.has("pronoun"):
            return finder.find(words)
        for other in others:
            naming = [word for word in other.words if word.names_something or word.has("plural")]
            if naming and not (found := finder.find([*_known(words), *naming])).doubt:
                return found
        fitting = [one for one in self.topic if one in able]
        attributes = {one for word in words for one in word.features}
        if fitting := [one for one in fitting if attributes <= self.names.features[one]]:
            return Found((*fitting,))
        warms = clause.action.has("warmer", "cooler")
        if len({one.domain for one in able}) > 2 and not (attributes or warms):
            return Found(doubt="which")
        return finder.find(_known(words))

    def _shared_kind(self, clauses: Sequence[Clause], at: int) -> list[Word]:
        """For "the kitchen" in "the kitchen and hall lights": the kind that its neighbour names."""
        places = self.names.language.places
        own = [word for word in clauses[at].words if word.names_something]
        if clauses[at].has("everything") or not all(w.areas or w.tags & places for w in own):
            return []
        for other in (*clauses[at + 1 : at + 2], *clauses[:at][::-1]):
            if other.action == clauses[at].action and other.mood == clauses[at].mood:
                parts = [part for word in other.words for part in word.parts or [word]]
                kinds = [w for w in parts if w.features and w.tags and not w.tags & places]
                if kinds and any(word.areas or word.tags & places for word in parts):
                    return [word for word in kinds if not word.areas]
        return []

    def spared(self, clauses: Sequence[Clause], at: int) -> tuple[Entity, ...]:
        """The entities that a clause excepts, or says to leave alone."""
        if clauses[at].mood not in ("exception", "negated") or not clauses[at].names_something:
            return ()
        words = [word for word in clauses[at].words if word.names_something]
        if all(word.areas for word in words):
            areas = {area for word in words for area in word.areas}
            return tuple(one for one in self.house.entities if one.area in areas)
        found = Finder(self.names, {*self.house.entities}).find(words)
        return found.entities if found.doubt in (None, "which") else ()


def _strange_object(clause: Clause) -> bool:
    pairs = zip(clause.words, clause.words[1:], strict=False)
    return any(first.has("article", "pronoun", "place") and word.unknown for first, word in pairs)


def _known(words: Sequence[Word]) -> list[Word]:
    return [word for word in words if not word.unknown]
