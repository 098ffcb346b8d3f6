"""A language's words for commands and things, and the agent's replies in it."""

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from hassil import parse_sentence
from hassil.sample import sample_expression
from text_to_num import alpha2digit

from habitd.store.wording import fold

Phrase = tuple[str, ...]

_FOLDER = files("habitd.daemon.home").joinpath("languages")
_TOKEN = re.compile(r"\d+(?:[.,:]\d+)?|[^\W\d_]+(?:['\u2019][^\W\d_]+)*|[%°,;.!?]")
_INITIAL = re.compile(r"(?<![\w'\u2019])([^\W\d_])\.")  # as in "T.V."
_SOUNDS = {  # in order; what sounds alike in English or German is spelt alike
    r"^kn": "n",
    r"^w(?=r|ho)": "",
    r"gh(?=t|$)|(?<=[aeiou])[hw]": "",
    r"t?s?ch|sh|j": "S",
    r"ph|v": "f",
    r"c(?=[eiy])|t?z": "s",
    r"ck|[cgq]": "k",
    r"th|d": "t",
    r"b": "p",
    r"^[aeiouy]+": "A",
    r"[aeiouy]": "",
    r"(.)\1+": r"\1",
}


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(_INITIAL.sub(r"\1", unicodedata.normalize("NFC", text)))


def spelt(token: str) -> str:
    """A token without case, accents or apostrophes. "Küche" and "Kueche" are spelt alike."""
    whole = re.sub("['\u2019]re$", "are", fold(token))  # or "we're" would be "were"
    bare = re.sub("['\u2019\u0300-\u036f]", "", unicodedata.normalize("NFD", whole))
    return re.sub(r"(?<=[aou])e", "", bare)


def sound(word: str) -> str:
    """A key that is the same for words which speech recognition mixes up."""
    for pattern, replacement in _SOUNDS.items():
        word = re.sub(pattern, replacement, word)
    return word


class Vocabulary:
    """`tags` gives each known phrase its tags, and `things` are the tags that describe devices."""

    def __init__(self, language: str, table: dict[str, Any]) -> None:
        self.language, self.table = language, table
        self.places = frozenset(table["places"])
        self.things = self.places.union(table["things"])
        floors = {f"floor:{key}": one["said"] for key, one in table["floors"].items()}
        values = {
            f"{kind}:{key}": template
            for kind in ("level", "color")
            for key, template in table[f"{kind}s"].items()
        }
        found = defaultdict[Phrase, set[str]](set)
        for section in (table["cues"], table["things"], table["places"], floors, values):
            for tags, template in section.items():
                for phrase in _phrases(template):
                    found[phrase].update(tags.split())
        self.tags = {phrase: frozenset(tags) for phrase, tags in found.items()}
        self.longest = max(map(len, self.tags))
        self.words = frozenset(word for phrase in self.tags for word in phrase)
        self.nouns = frozenset(
            phrase[0]
            for template in (*table["things"].values(), *table["places"].values())
            for phrase in _phrases(template)
            if not phrase[1:]
        )

    def with_digits(self, text: str) -> str:
        parts = re.split(f"({self.table['not_numbers']})", text, flags=re.IGNORECASE)
        parts[::2] = [alpha2digit(part, self.language, 0) for part in parts[::2]]
        return re.sub(rf"(?<=\d){self.table['and_a_half']}", ".5", "".join(parts))

    def phrase(self, text: str) -> Phrase:
        """The words of a name, as they would be heard."""
        return tuple(spelt(one) for one in tokens(self.with_digits(text)) if one[0].isalnum())

    def is_essential(self, name: str) -> bool:
        return bool(re.search(self.table["essential"], name, re.IGNORECASE))

    def say(self, reply: str, **values: object) -> str:
        return str(self.table["replies"][reply]).format(**values)

    def command(self, intent: str, domain: str, name: str) -> str | None:
        """A sentence that switches, opens or locks an entity. None for any other intent."""
        commands = self.table["commands"]
        text = commands.get(f"{intent} {domain}", commands.get(intent))
        return text.format(names=name) if text else None

    def listed(self, names: Sequence[str], joint: str = "and") -> str:
        *first, last = names
        return f"{', '.join(first)} {self.say(joint)} {last}" if first else last


def has_vocabulary(language: str) -> bool:
    return _FOLDER.joinpath(f"{language}.toml").is_file()


@cache
def vocabulary(language: str) -> Vocabulary:
    """A language that has none of its own gets the English one."""
    if not has_vocabulary(language):
        return vocabulary("en")
    text = _FOLDER.joinpath(f"{language}.toml").read_text(encoding="utf-8")
    return Vocabulary(language, tomllib.loads(text))


def _phrases(template: str) -> Iterator[Phrase]:
    for text in sample_expression(parse_sentence(f"({template})").expression):
        yield tuple(map(spelt, tokens(text)))
