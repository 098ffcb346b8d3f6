"""Finds the entities that a clause's words name or describe."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from habitd.daemon.home.house import Entity
from habitd.daemon.home.names import Names
from habitd.daemon.home.words import ATTRIBUTES, Word, as_said

_NEAR = {  # what a word may stand for, in this order, in a house that has nothing by that word
    "#blind": ("#shutter", "#curtain"),
    "#shutter": ("#blind", "#curtain"),
    "#curtain": ("#blind", "#shutter"),
    "#door": ("#locks", "#gate"),
    "#gate": ("#door",),
    "#music": ("#speaker", "#playback"),
    "#speaker": ("#playback",),
    "#show": ("#tv", "#playback"),
    "#tv": ("#playback",),
    "#outside": ("#garden", "#porch", "#patio"),
    "#garden": ("#outside", "#patio"),
    "#patio": ("#garden", "#porch", "#outside"),
    "#porch": ("#outside", "#patio"),
    "#plug": ("#machine",),
    "#ceiling": ("#light",),
}
_KINDS = {"#light", "#fan", "#blind", "#curtain", "#door", "#gate", "#window"}
_MEASURES = {"#power", "#battery", "#temperature", "#humidity"}
_MODIFIERS = {"#ceiling", "#standing", "#bedside", "#counter", "#outside", "#left", "#right"}
_LOOSE = {"#machine", "#plug", "#heating"}  # may be left out after a word that says more
_ROOM_DEGREES = {half / 2 for half in range(30, 53)}  # numbers that need no unit
_IN_A_ROOM = ("light", "switch", "fan", "media_player")  # what "everything" means there
_IN_THE_HOUSE = ("light", "fan", "media_player")  # a switch may feed the freezer


@dataclass(frozen=True)
class Found:
    entities: tuple[Entity, ...] = ()
    doubt: Literal["which", "unknown", "unable"] | None = None
    said: str = ""  # the words that are unknown
    by_name: bool = False  # they were called by the whole names that Home Assistant has
    floor: Word | None = None  # only those on it are meant


@dataclass(frozen=True)
class Finder:
    """Looks among `able`, which can do what is asked. `nearby` are areas, the best first."""

    names: Names
    able: Collection[Entity]
    nearby: Sequence[str] = ()

    def find(self, words: Sequence[Word]) -> Found:
        if strange := _strange(words):
            return Found(doubt="unknown", said=as_said(strange))
        named = [word for word in words if word.entities]
        if not named:
            return self._described(words)
        found = [self._named(word, words, alone=len(named) == 1) for word in named]
        sure = [one for one in found if not one.doubt]
        entities = tuple(entity for one in sure for entity in one.entities)
        return replace(sure[0], entities=entities) if sure else found[0]

    def _named(self, name: Word, words: Sequence[Word], *, alone: bool) -> Found:
        areas = {area for word in words for area in word.areas} if alone else set()
        fits = [one for one in name.entities if one in self.able]
        others = [word for word in words if word.names_something and not word.entities]
        agree = [one for one in fits if all(self._has(one, word) for word in others)]
        if alone and (not agree or any(word.has("all") for word in words)):
            apart = [part for word in words for part in word.parts or [word]]
            if not (found := self._described(apart)).doubt:
                return found
            another = not agree and (name.memory or any(w.features & _KINDS for w in others))
            if (areas and not agree and all(one.area for one in fits)) or (fits and another):
                return found
        if not fits:
            return Found(name.entities, "unable")
        if name.memory:
            return Found((*(agree or fits),))
        return replace(self._one_of(agree or fits), by_name=True)

    def _described(self, words: Sequence[Word]) -> Found:
        floor = next((w for w in words if w.value("floor") and not self._any_has(w)), None)
        said = [word for word in words if word.features and word is not floor]
        if any(word.has("here") for word in words) and not any(word.areas for word in said):
            said += [Word("", (), features=frozenset({f"@{area}"})) for area in self.nearby[:1]]
        options = [*filter(None, map(self._matching, self._readings(said)))]
        at_hand = (some for some in options if some[0].domain == "cover" and self._near(some))
        everywhere = any(word.has("all") for word in words)
        found = (None if everywhere else next(at_hand, None)) or next(iter(options), None)
        if not found:
            naming = [word for word in said if word.names_something]
            unable = [e for e in self.names.entities if all(self._has(e, w) for w in naming)]
            if naming and unable and not all(word.areas for word in naming):
                return Found((*unable,), "unable")
            return Found(doubt="unknown", said=as_said(_from_first_to_last(words, naming)))
        if not any(word.features & _MEASURES for word in said):  # "Lamp Power" is no lamp
            found = [one for one in found if one.domain != "sensor"] or found
        if any(word.has("everything") for word in words):
            found = [one for one in found if not self.names.language.is_essential(one.name)]
        places = [word for word in said if self._is_place(word)]
        things = [word for word in said if word not in places]
        if not things and not (found := _usual(found, words, in_a_room=bool(places))):
            return Found(doubt="unknown", said=as_said(places))
        if floor:
            return Found((*found,), floor=floor)
        if any(word.has("all") for word in words):
            return Found((*found,))
        return self._chosen(found, words, things, places)

    def _chosen(
        self, found: list[Entity], words: Sequence[Word], things: list[Word], places: list[Word]
    ) -> Found:
        """Of several that fit: all, the one that fits best, or a question."""
        kinds = [word for word in things if word.names_something]
        plural, mass = (any(word.has(tag) for word in kinds) for tag in ("plural", "mass"))
        lights = all("#light" in self.names.features[one] for one in found)
        only_kind = all(word.has("light", "hint", "verb") for word in kinds)
        many = plural or (lights and only_kind and (mass or not kinds))
        if not places and (near := self._near(found)) and (only_kind or plural or len(near) == 1):
            return Found((*near,)) if many else self._one_of(self._literal(near, kinds) or near)
        leads = bool(places and kinds) and words.index(kinds[-1]) > min(
            (at for at, word in enumerate(words) if word in places), default=len(words)
        )
        after_preposition = any(word.has("place") for word in words)
        if plural or (many and (after_preposition or not leads)):
            several = places or not only_kind or len(found) == 1
            windows = not places and found[1:] and found[0].domain == "cover"
            return Found((*found,), None if several and not windows else "which")
        covered = [one for one in found if self._is_covered(one, [*things, *places])]
        literal = self._literal(found, kinds)
        ranked = (literal, covered) if after_preposition else (covered, literal)
        best = next((some for some in ranked if len(some) == 1), found)
        return Found((*best,)) if many and places else self._one_of(best)

    def _literal(self, found: Sequence[Entity], said: Sequence[Word]) -> list[Entity]:
        spellings = {word.spelling[-1] for word in said}
        return [one for one in found if spellings <= self.names.features[one]]

    def _readings(self, said: Sequence[Word]) -> Iterator[Sequence[Word]]:
        yield said
        for at, word in enumerate(said):
            for other in (one for feature in word.features for one in _NEAR.get(feature, ())):
                areas = {f"@{area}" for area in self.names.areas_of_kind.get(other, ())}
                yield [
                    *said[:at],
                    replace(word, features=frozenset({other, *areas})),
                    *said[at + 1 :],
                ]
        rest = [word for word in said if not word.features & _LOOSE]
        if any(word.names_something and not self._is_place(word) for word in rest):
            yield rest

    def _matching(self, said: Sequence[Word]) -> list[Entity]:
        found = (one for one in self.names.entities if one in self.able)
        return [one for one in found if all(self._has(one, word) for word in said)]

    def _has(self, entity: Entity, word: Word) -> bool:
        return not word.features.isdisjoint(self.names.features[entity])

    def _any_has(self, word: Word) -> bool:
        return any(self._has(one, word) for one in self.able)

    def _is_place(self, word: Word) -> bool:
        return bool(word.areas or word.tags & self.names.language.places)

    def _is_covered(self, entity: Entity, said: Sequence[Word]) -> bool:
        """Whether the words say all of one of its names, perhaps by synonyms."""
        heard = {one for word in said for one in (*word.features, *word.spelling)}
        return any(
            all(part in heard or self.names.concepts((part,)) & heard for part in name)
            for name in self.names.named[entity]
        )

    def _near(self, found: Sequence[Entity]) -> list[Entity]:
        inside = ([one for one in found if one.area == area] for area in self.nearby)
        return next(filter(None, inside), [])

    def _one_of(self, found: Sequence[Entity]) -> Found:
        found = self._near(found) or found
        return Found((*found,), "which" if found[1:] else None)


def _usual(found: Sequence[Entity], words: Sequence[Word], *, in_a_room: bool) -> list[Entity]:
    """What is meant where no kind of device is named. A place alone never opens a lock."""
    if any(word.has("everything") for word in words):
        domains = _IN_A_ROOM if in_a_room else _IN_THE_HOUSE
        if meant := [one for one in found if one.domain in domains]:
            return meant
    if any(word.has("lock") for word in words):
        found = [one for one in found if one.domain == "lock"] or found
    elif not any(word.has("unlock") for word in words):
        found = [one for one in found if one.domain != "lock"]
    warms = any(w.has("warmer", "cooler") or (w.number or 0) in _ROOM_DEGREES for w in words)
    for domain in ("climate",) * warms + ("light", "cover"):
        if meant := [one for one in found if one.domain == domain]:
            return meant
    return [*found]


def _is_generic(name: Word) -> bool:
    """Whether a name says only what kind of thing it is, as "Fan" does."""
    return len(name.parts) == 1 and any(one[0] == "#" for one in name.parts[0].features)


def _is_a_noun(word: Word) -> bool:
    return not word.areas and any(one[0] == "#" for one in word.features - _MODIFIERS)


def _strange(words: Sequence[Word]) -> Sequence[Word]:
    """Words that show some other device or place to be meant, as in "the pool light"."""
    named = any(word.entities and not _is_generic(word) for word in words)
    words = [word for word in words if not word.is_filler]
    headless = not any(word.entities or _is_a_noun(word) for word in words)
    for at, word in enumerate(words):
        if word.unknown and headless and at and words[at - 1].names_something:  # "big Bertha"
            return words[at - 1 : at + 1]
        if not word.unknown or named:
            continue
        after = words[at + 1] if words[at + 1 :] else None
        before = [one for one in words[:at] if not one.has("article")][-1:]
        if after and (after.entities or after.features - ATTRIBUTES) and not after.areas:
            return words[at : at + 2]
        if any(one.has("place") for one in before) or not any(w.names_something for w in words):
            return _from_first_to_last(words, [one for one in words[at:] if one.unknown])
    return ()


def _from_first_to_last(words: Sequence[Word], some: Sequence[Word]) -> Sequence[Word]:
    places = [at for at, word in enumerate(words) if word in some]
    return words[places[0] : places[-1] + 1] if places else ()
