"""Splits a sentence into tagged words: names, descriptions, cues, numbers and unknown words."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from habitd.daemon.home.house import Entity
from habitd.daemon.home.names import Names, key
from habitd.daemon.home.vocabulary import Phrase, spelt, tokens

LONGEST_NAME = 7  # words
ATTRIBUTES = frozenset(
    {"#brightness", "#color", "#volume", "#playback", "#speed", "#position", "#temperature"}
)
_IMPLIED = frozenset({"#sprinkler", "#vacuum", "#mower", "#blind"})  # by a verb such as "mow"
_NONE = frozenset[str]()
_MARKS = {",": "joint comma", ";": "joint", ".": "joint comma", "!": "joint comma", "?": "mark"}
_ALSO_PREPOSITIONS = {"on", "open", "close", "out"}


@dataclass(frozen=True)
class Word:
    """A word or a phrase. With no tags, features, entities or number, it is unknown."""

    said: str
    spelling: Phrase
    tags: frozenset[str] = frozenset()
    features: frozenset[str] = frozenset()  # an entity that it describes has one of these
    entities: tuple[Entity, ...] = ()  # whose whole name it is
    parts: tuple["Word", ...] = ()  # of that name
    memory: str | None = None  # that taught this name
    number: float | None = None

    def has(self, *tags: str) -> bool:
        return not self.tags.isdisjoint(tags)

    def value(self, kind: str) -> str | None:
        """What follows `kind:` in one of its tags."""
        return next(
            (tag.partition(":")[2] for tag in self.tags if tag.startswith(f"{kind}:")), None
        )

    @property
    def unknown(self) -> bool:
        return not (self.tags or self.features or self.entities) and self.number is None

    @property
    def is_filler(self) -> bool:
        return self.has("filler") and self.tags <= {"filler", "please", "lets", "request"}

    @property
    def areas(self) -> set[str]:
        return {feature[1:] for feature in self.features if feature.startswith("@")}

    @property
    def names_something(self) -> bool:
        """Whether it points at devices or a place, and not only at what is to change."""
        cue = self.has("verb", "hint") and not self.features & _IMPLIED
        return bool(
            self.entities or self.value("floor") or (self.features - ATTRIBUTES and not cue)
        )


def tagged(text: str, names: Names) -> list[Word]:
    said = tokens(names.language.with_digits(text))
    heard, at = [*map(spelt, said)], 0
    while at < len(heard):
        if found := names.corrected(heard, at):
            span, meant = found
            shown = " ".join(said[span.start : span.stop])
            heard[span.start : span.stop] = meant
            said[span.start : span.stop] = [shown, *[""] * (len(meant) - 1)]
            at = span.start + len(meant) - 1
        at += 1
    return [*_in_context([*_with_names(said, heard, names)])]


def as_said(words: Iterable[Word]) -> str:
    return " ".join(word.said for word in words if word.said)


def _with_names(said: Sequence[str], heard: Sequence[str], names: Names) -> Iterator[Word]:
    """Whole names are found first, so that no phrase takes one of their words."""
    start = at = 0
    while at < len(heard):
        ends = range(min(at + LONGEST_NAME, len(heard)), at, -1)
        end = next((end for end in ends if key(heard[at:end]) in names.whole), None)
        if end is None or _in_longer_phrase(heard, range(at, end), names):
            at += 1
            continue
        yield from _described(said[start:at], heard[start:at], names)
        spelling, parts = tuple(heard[at:end]), names.parts(tuple(heard[at:end]))
        nickname = names.nicknames.get(key(spelling))
        yield Word(
            " ".join(filter(None, said[at:end])),
            spelling,
            entities=names.whole[key(spelling)],
            parts=(*_described(parts, parts, names),),
            memory=nickname.memory if nickname else None,
        )
        start = at = end
    yield from _described(said[start:], heard[start:], names)


def _in_longer_phrase(heard: Sequence[str], span: range, names: Names) -> bool:
    """Whether a name is only a part of a phrase, as "Garage" is of "garage door"."""
    starts, ends = range(max(span.start - 2, 0), span.start + 1), (span.stop, span.stop + 1)
    runs = (tuple(heard[start:end]) for start in starts for end in ends)
    return any(len(run) > len(span) and run in names.language.tags for run in runs)


def _described(said: Sequence[str], heard: Sequence[str], names: Names) -> Iterator[Word]:
    at = 0
    while at < len(heard):
        ends = range(min(at + names.language.longest, len(heard)), at + 1, -1)
        runs = (tuple(heard[at:end]) for end in ends)
        known = (run for run in runs if run in names.language.tags or key(run) in names.areas)
        spelling = next(known, (heard[at],))
        yield _word(" ".join(filter(None, said[at : at + len(spelling)])), spelling, names)
        at += len(spelling)


def _word(said: str, spelling: Phrase, names: Names) -> Word:
    text, language = key(spelling), names.language
    if re.fullmatch(r"\d{1,6}([.,]\d+)?", spelling[0]) and not spelling[1:]:
        in_a_name = frozenset({text} & names.words)
        return Word(said, spelling, features=in_a_name, number=float(text.replace(",", ".")))
    if re.fullmatch(r"\d+:\d+", text):
        return Word(said, spelling, frozenset({"later"}))
    tags = language.tags.get(spelling, frozenset(_MARKS.get(text, "").split()))
    if number := Word(said, spelling, tags).value("number"):
        return Word(said, spelling, number=float(number))
    features = {f"#{tag}" for tag in tags & language.things}
    if area := names.areas.get(text):
        features, tags = features | {f"@{area}", text}, frozenset({*tags & language.places})
    else:
        features |= {f"@{area}" for one in features for area in names.areas_of_kind.get(one, ())}
    is_floor = any(tag.startswith("floor:") for tag in tags)
    if (is_floor or tags <= {"home"}) and text in names.words:
        features.add(text)
    return Word(said, spelling, tags, frozenset(features))


def _in_context(words: Sequence[Word]) -> Iterator[Word]:
    """Drops the tags that a word cannot have in its place.

    That tells "turn the light on" from "the light on the porch", and "mach auf" from "auf 20".
    """
    for at, word in enumerate(words):
        rest = [one for one in words[at + 1 :] if not one.is_filler]
        after = rest[0] if rest and not rest[0].has("joint", "mark") else None
        before = words[at - 1] if at else None
        qualifies = before and before.has("article") and after and after.names_something
        if word.number is not None:  # it is a value, unless it goes on a name: "hue lamp 2"
            follows = word.features and before and before.features and not before.areas
            in_a_name = follows and not (after and after.has("percent", "degrees", "later"))
            word = replace(word, number=None) if in_a_name else replace(word, features=frozenset())
        elif word.tags == {"home"} and word.features:  # "the back", but "turn it back on"
            is_name = before and before.has("article")
            word = replace(word, tags=_NONE) if is_name else replace(word, features=_NONE)
        elif qualifies and word.value("color"):  # "the green lamp" is not to turn green
            word = replace(word, tags=frozenset())
        elif word.has("final"):  # it is a particle only at the end, and else "ein" is an article
            ends = not after or (after.has("place", "verb") and not word.has("place"))
            other = word.tags & {"place"} or frozenset({"article"})
            word = replace(word, tags=word.tags - {"place"} if ends else other)
        elif after and word.has(*_ALSO_PREPOSITIONS) and not word.has("verb", "statement"):
            takes_a_value = after.number is not None or after.value("color") or after.value("level")
            follows_verb = before and (before.has("verb") or before.spelling == ("back",))
            if takes_a_value and not word.has("on"):
                word = replace(word, tags=frozenset({"to"}))
            elif after.has("article") and not follows_verb and at:
                word = replace(word, tags=frozenset({"place"}))
        elif word.has("to") and word.has("open") and not after:
            word = replace(word, tags=frozenset({"open"}))
        yield word
