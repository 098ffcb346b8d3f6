"""An index of a house's names, which also finds those that were misheard or half said."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rapidfuzz import fuzz

from habitd.daemon.home.house import Entity
from habitd.daemon.home.vocabulary import Phrase, Vocabulary, sound

CLOSE_NAME, CLOSE_WORD, IN_A_NAME, SOUNDS_CLOSE = 86, 80, 60, 45  # of 100, by edit distance
SHORTEST_PART = 4  # letters of a longer word that stand for it

OF_DOMAIN = {
    "light": {"light", "brightness", "color"},
    "fan": {"fan", "speed"},
    "cover": {"cover", "position"},
    "lock": {"locks"},
    "climate": {"heating", "cooling", "temperature"},
    "media_player": {"volume", "playback"},
    "vacuum": {"vacuum"},
    "lawn_mower": {"mower"},
    "todo": {"list"},
    "weather": {"weather", "outside", "temperature", "humidity"},
    "person": {"person"},
}
_IMPLIED = {"#front_door": "#door", "#back_door": "#door", "#strip": "#light"}
_NO_LIGHTS = ("cover", "lock", "valve", "climate", "media_player")  # though one is a "Skylight"


@dataclass(frozen=True)
class Nickname:
    """What the owner calls some entities."""

    words: Phrase
    entities: tuple[Entity, ...]
    memory: str


def key(words: Sequence[str]) -> str:
    """Speech recognition joins and splits words at will, so a name is found without its spaces."""
    return "".join("1" if word == "one" else word for word in words)


class Names:
    def __init__(
        self, entities: Sequence[Entity], language: Vocabulary, nicknames: Sequence[Nickname]
    ) -> None:
        self.entities, self.language = entities, language
        self.whole = defaultdict[str, tuple[Entity, ...]](tuple)
        self.areas: dict[str, str] = {}
        self.areas_of_kind = defaultdict[str, set[str]](set)
        self.named = defaultdict[Entity, list[Phrase]](list)  # with compounds taken apart
        self.features = defaultdict[Entity, set[str]](set)
        self._beside = defaultdict[str, list[tuple[Phrase, int]]](list)  # names, by a next word
        for entity in entities:
            self._add(entity)
        for area in self.areas.keys() & self.whole.keys():  # a group that is named for its room
            del self.whole[area]
        self.nicknames = {key(one.words): one for one in nicknames}
        for one in self.nicknames.values():
            self.whole[key(one.words)] = one.entities
            for entity in one.entities:
                own = [word for word in one.words if (word,) not in language.tags]
                self.features[entity].update(own, (word.removesuffix("s") for word in own))
        self.words = {word for found in self.features.values() for word in found}
        self._heard = sorted(w for w in self.words | language.nouns if w.isalpha() and len(w) > 2)
        self._sounds = {word: sound(word) for word in (*self._heard, *self.whole, *self.areas)}

    def concepts(self, words: Phrase) -> set[str]:
        """The things and places that any run of these words stands for, each as `#thing`."""
        runs = (words[a:b] for a in range(len(words)) for b in range(a + 1, len(words) + 1))
        found = {tag for run in runs for tag in self.language.tags.get(run, ())}
        return {f"#{tag}" for tag in found & self.language.things}

    def knows(self, word: str) -> bool:
        known = (self.language.words, self.words, self.whole, self.areas)
        return not word.isalpha() or any(word in one for one in known)

    def corrected(self, words: Sequence[str], at: int) -> tuple[range, Phrase] | None:
        """If the word was misheard: the words around it that were too, and what was meant."""
        word, alone = words[at], range(at, at + 1)
        if self.knows(word):
            found = self._in_a_name(words, at) if self._says_little(word) else None
            return (alone, (found,)) if found else None
        if (parts := self._compound(word)) and self.knows(parts[0]):
            return alone, parts
        if (
            at
            and len(joined := words[at - 1] + word) > 2 * SHORTEST_PART
            and joined in self._sounds
        ):
            return range(at - 1, at + 1), (joined,)
        spans = (range(a, b) for a in (at, at - 1, at - 2) for b in (at + 1, at + 2, at + 3))
        runs = {
            span: key(words[span.start : span.stop])
            for span in spans
            if span.start >= 0
            and span.stop <= len(words)
            and not any(self._is_cue(words[end]) for end in (span[0], span[-1]))
        }
        for span, run in runs.items():
            if run in self.whole or run in self.areas or run in self._sounds:
                return span, (run,)
        after_article = at and "article" in self.language.tags.get((words[at - 1],), ())
        beside = any(self._is_noun(one) for one in words[max(at - 1, 0) : at + 2])
        found = self._in_a_name(words, at)
        if found := found or self._closest(word, by_sound=bool(after_article or beside)):
            return alone, (found,)
        if parts and (found := self._closest(parts[0], by_sound=True)):
            return alone, (found, parts[1])
        for span, run in runs.items():
            if len(run) > SHORTEST_PART + 2 and (found := self._closest_name(run)):
                return span, (found,)
        if parts:
            return alone, parts
        stem = word.removesuffix("ing")
        longer = (
            w
            for w in self._heard
            if w in self.words and w[: 2 * len(stem)] == w and w.startswith(stem)
        )
        found = next(longer, None) if len(stem) >= SHORTEST_PART else None
        return (alone, (found,)) if found else None

    def parts(self, words: Phrase) -> Phrase:
        return tuple(part for word in words for part in self._compound(word) or (word,))

    def _add(self, entity: Entity) -> None:
        features = self.features[entity]
        features.update(f"#{thing}" for thing in OF_DOMAIN.get(entity.domain, ()))
        for words in filter(None, map(self.language.phrase, entity.names)):
            if entity not in self.whole[key(words)]:
                self.whole[key(words)] += (entity,)
            for at in range(1, len(words)):
                self._beside[words[at]].append((words, at - 1))
                self._beside[words[at - 1]].append((words, at))
            self.named[entity].append(parts := self.parts(words))
            features.update(words, parts, self.concepts(words), self.concepts(parts))
        features.update([_IMPLIED[one] for one in features & _IMPLIED.keys()])
        features -= {"#light"} if entity.domain in _NO_LIGHTS else set()
        for words in map(self.language.phrase, entity.areas):
            self.areas[key(words)] = entity.areas[0]
            features.update([f"@{entity.area}", *words])
            for place in self.concepts(words):
                if place[1:] in self.language.places:
                    self.areas_of_kind[place].add(entity.areas[0])

    def _compound(self, word: str) -> Phrase | None:
        """A word's first part and its last, if that is a thing: "Küchenlampe" is "Küche lampe"."""
        if word in self.language.nouns:
            return None
        for cut in range(3, len(word) - 2):
            if (head := word[cut:]) in self.language.nouns:
                stems = [*_stems(word[:cut])]
                known = (s for s in stems if s in self.language.nouns or s in self.areas)
                if (stem := next(known, None)) or len(head) > 3:
                    return stem or stems[0], head
        return None

    def _in_a_name(self, words: Sequence[str], at: int) -> str | None:
        """A word much like this one, with which the words around it are a whole name."""
        word, heard, scores = words[at], sound(words[at]), dict[str, float]()
        around = words[max(at - 1, 0) : at + 2]
        for name, place in (one for other in around for one in self._beside.get(other, ())):
            meant, start = name[place], at - place
            if (*words[max(start, 0) : at], meant, *words[at + 1 : start + len(name)]) == name:
                rhymes = len(sound(meant)) > 1 and heard in (sound(meant), heard[:1] + sound(meant))
                scores[meant] = max(fuzz.ratio(word, meant), IN_A_NAME * rhymes)
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best and scores[best] >= IN_A_NAME else None

    def _says_little(self, word: str) -> bool:
        tags = self.language.tags.get((word,), frozenset())
        return len(word) > 3 and word.isalpha() and not (self._is_noun(word) or tags - {"filler"})

    def _closest(self, word: str, *, by_sound: bool) -> str | None:
        heard = sound(word) if by_sound and len(word) > 2 else None

        def score(other: str) -> float:
            ratio = fuzz.ratio(word, other)
            if len(word) >= SHORTEST_PART and ratio >= CLOSE_WORD + 5 * (not by_sound):
                return ratio + 10 * (other in self.words)
            alike = self._sounds[other] == heard and ratio >= SOUNDS_CLOSE and other in self.words
            return ratio + 10 * (other in self.words) if alike else 0

        best = max(self._heard, key=score)
        return best if score(best) else None

    def _closest_name(self, run: str) -> str | None:
        heard = sound(run)
        scores = {
            name: max(fuzz.ratio(run, name), CLOSE_NAME * (self._sounds[name] == heard))
            for name in (*self.whole, *self.areas)
        }
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best and scores[best] >= CLOSE_NAME else None

    def _is_noun(self, word: str) -> bool:
        return word in self.words or word in self.language.nouns

    def _is_cue(self, word: str) -> bool:
        return not word.isalnum() or ((word,) in self.language.tags and not self._is_noun(word))


@lru_cache(maxsize=16)
def names_of(
    entities: tuple[Entity, ...], language: Vocabulary, nicknames: tuple[Nickname, ...] = ()
) -> Names:
    return Names(entities, language, nicknames)


def _stems(part: str) -> Iterator[str]:
    yield part
    yield from (part.removesuffix(end) for end in ("n", "s", "en") if part.endswith(end))
