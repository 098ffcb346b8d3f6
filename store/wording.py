"""Comparing texts by their words, in any script."""

import re
import unicodedata
import zlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from habitd.store.events import Stance

MOST_TERMS = 64

# Thai, Lao, Myanmar, Khmer, kana and Han: scripts that put no space between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"

_DENIALS = {"not", "never", "no", "nicht", "nie", "kein", "keine", "pas", "jamais", "nunca"}
_FILLERS = {"do", "does", "always", "longer", "anymore", "now", "immer", "ne", "toujours"}
_POINTING = {"this", "that", "it", "these", "those", "here", "should", "das", "dies", "es", "ce"}
_LIKING = {"like", "likes", "love", "loves", "enjoy", "enjoys"}
_LOATHING = {"hate", "hates", "dislike", "dislikes", "detest", "detests"}


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@lru_cache(maxsize=512)
def words(text: str) -> tuple[str, ...]:
    """The case-folded words of a text. In a script without spaces, each character is a word."""
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in fold(text))
    return tuple(re.findall(rf"[{_UNSPACED}]|[^ {_UNSPACED}]+", spaced))


COMMON = frozenset(
    words(
        "a about all am an and any are as at be been but by can could did do does for from had has"
        " have he her here him his how i if in is it its me my no not of on or our please s she so"
        " t than that the their them then there they this to us was we were what when where which"
        " who why will with would yes you your"
    )
)


def has_phrase(text: str, phrase: str) -> bool:
    return not phrase or f" {' '.join(words(phrase))} " in f" {' '.join(words(text))} "


def term_hashes(text: str) -> NDArray[np.uint32]:
    """Hashes of a text's first distinct keywords: words, or character pairs in unspaced scripts."""
    found = words(text[: 64 * MOST_TERMS])
    terms = (
        word + following if re.fullmatch(f"[{_UNSPACED}]{{2}}", word + following) else word
        for word, following in zip(found, [*found[1:], ""], strict=False)
    )
    hashes = dict.fromkeys(zlib.crc32(term.encode()) for term in terms)
    return np.array([*hashes][:MOST_TERMS], np.uint32)


def plain(text: str) -> str:
    """The text with case, spacing and Unicode form normalised, and no closing stop."""
    return " ".join(fold(text).split()).rstrip(".!。")


def stance(text: str) -> tuple[str, bool]:
    """A statement's topic, and whether the statement affirms it.

    "I like tea" and "I hate tea" share a topic, as do "use X" and "never use X". Opposite
    actions, such as "lock" and "unlock", are two topics: both may hold.
    """
    said = re.sub(r"n['\u2019]t\b", " not", plain(text)).split()
    against = sum(word in _DENIALS | _LOATHING for word in said) % 2 == 1
    kept = (word for word in said if word not in _DENIALS | _FILLERS)
    return " ".join("like" if word in _LIKING | _LOATHING else word for word in kept), not against


def points_at_a_task(topic: str) -> bool:
    """Whether a topic, such as "this is billing", means little apart from its task."""
    return len(said := words(topic)) < 2 or not _POINTING.isdisjoint(said)


def stance_to_log(text: str) -> Stance:
    """The `stance` field of an owner's new note, by today's word lists."""
    topic, affirms = stance(text)
    return Stance(topic=topic, affirms=affirms, points_at_task=points_at_a_task(topic))
