"""Comparing texts by their words, in any script."""

import re
import unicodedata
import zlib
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

MOST_TERMS = 2048  # keywords of a text
SEARCHED, SAMPLED = 65_536, 4096  # characters in which keywords are found, and a script is told
SHORT = 8  # words, up to which a message may lean on those before it

# Thai, Lao, Myanmar, Khmer, kana and Han: scripts that put no space between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_FIRST_HAN = "\u3400"

_DENIALS = {"not", "never", "no", "nicht", "nie", "kein", "keine", "pas", "jamais", "nunca"}
_FILLERS = {"do", "does", "always", "longer", "anymore", "now", "immer", "ne", "toujours"}
_POINTING = {"this", "that", "it", "these", "those", "here", "should", "das", "dies", "es", "ce"}
_LIKING = {"like", "likes", "love", "loves", "enjoy", "enjoys"}
_LOATHING = {"hate", "hates", "dislike", "dislikes", "detest", "detests"}
_CONTRACTIONS = {
    r"[\u2018\u2019\u02bc`]| \u0301": "'",
    r"\b(can'?t|cannot)\b": "can not",
    r"\bwon'?t\b": "will not",
    r"\bshan'?t\b": "shall not",
    r"\bi ain'?t\b": "i am not",
    r"\b(you|we|they) ain'?t\b": r"\1 are not",
    r"\bain'?t\b": "is not",
    r"\b(do|does|did|is|are|was|were|has|have|had|\w+ould|must|need|might)n'?t\b": r"\1 not",
    r"'ll\b": " will",
    r"\bdoes not have\b": "not has",
    r"\bdoes not (\w+[^aeiou ])y\b": r"not \1ies",
    r"\bdoes not (\w*(?:s|sh|ch|x|o))\b": r"not \1es",
    r"\bdoes not (\w+)": r"not \1s",
}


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


def alternation(*lists: str) -> str:
    """A pattern for any of these words. An underscore joins the words of a phrase."""
    found = sorted(" ".join(lists).split(), key=len, reverse=True)
    return f"(?:{'|'.join(found).replace('_', ' ')})"


def has_phrase(text: str, phrase: str) -> bool:
    return not phrase or f" {' '.join(words(phrase))} " in f" {' '.join(words(text))} "


def is_unspaced(text: str) -> bool:
    return bool(re.fullmatch(f"[{_UNSPACED}]+", text))


def length(text: str) -> float:
    """The number of words, with two characters to a word in unspaced scripts."""
    return sum(0.5 if is_unspaced(word) else 1 for word in words(text))


def unspaced_share(text: str) -> float:
    """The share of a text's words that is in unspaced scripts."""
    found = words(text[:SAMPLED])
    return sum(map(is_unspaced, found)) / max(len(found), 1)


def term_hashes(text: str) -> NDArray[np.uint32]:
    """Hashes of a text's first distinct keywords: words, and character pairs in unspaced scripts.

    A Han character can be a word, so it is a keyword too. A Thai letter or a kana is none.
    """
    found, terms = words.__wrapped__(text[:SEARCHED]), list[str]()
    for word, following in zip(found, [*found[1:], " "], strict=False):
        terms += [word] if not is_unspaced(word) or word >= _FIRST_HAN else []
        terms += [word + following] if is_unspaced(word + following) else []
    hashes = dict.fromkeys(zlib.crc32(term.encode()) for term in terms)
    return np.array([*hashes][:MOST_TERMS], np.uint32)


def variation(first: str, second: str) -> tuple[str, str] | None:
    """The words that each text has alone, if the two begin alike and differ in one short place."""
    one, other = words(first)[:200], words(second)[:200]
    edits = SequenceMatcher(None, one, other, autojunk=False).get_opcodes()
    match [edit for edit in edits if edit[0] != "equal"]:
        case [("replace", start, end, other_start, other_end)] if (
            start and end - start <= len(one) / 2
        ):
            return " ".join(one[start:end]), " ".join(other[other_start:other_end])
    return None


def plain(text: str) -> str:
    """The text with case, spacing and Unicode form normalised, and no closing stop."""
    return " ".join(fold(text).split()).rstrip(".!。")


def stance(text: str) -> tuple[str, bool]:
    """A statement's topic, and whether the statement affirms it.

    "I like tea" and "I hate tea" share a topic, as do "use X" and "never use X". Opposite
    actions, such as "lock" and "unlock", are two topics: both may hold.
    """
    spelt = plain(text)
    for short, long in _CONTRACTIONS.items():
        spelt = re.sub(short, long, spelt)
    said = spelt.split()
    against = sum(word in _DENIALS | _LOATHING for word in said) % 2 == 1
    kept = (word for word in said if word not in _DENIALS | _FILLERS)
    return " ".join("like" if word in _LIKING | _LOATHING else word for word in kept), not against


def points_at_a_task(topic: str) -> bool:
    """Whether a topic, such as "this is billing", means little apart from its task."""
    return len(said := words(topic)) < 2 or not _POINTING.isdisjoint(said)
