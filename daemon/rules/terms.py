"""Finds a phrase in a text, in any letter case and with English or German endings."""

import re
from functools import lru_cache

from habitd.store.wording import COMMON, words

IN_COMPOUNDS = 7  # letters, from which a stem is also found at either end of a longer word
FUNCTION_WORDS = COMMON.union(
    words(
        "also get gets got go goes need needs should those these just like into out up new use der"
        " die das den dem des ein eine einen einem einer und oder ist sind hat haben ich wir sie es"
        " mit von vom für auf aus bei zu zum zur im am ins nicht bitte immer wie wenn meine uns"
    )
)

_PLAIN = str.maketrans("äöü", "aou")
_PLURALS = {r"(?<=..)ies$": "y", r"(?:(?<=ss|[cs]h)|(?<=x))es$|(?<=..[^s])s$": ""}
_ENDING = re.compile(r"(?:(?<=...)(?:ation|ungen|ung|ing|e[dnrm])|(?<=.....)(?:ied|e|y))$")


@lru_cache(maxsize=8192)
def stem(word: str) -> str:
    """Of a case-folded word: "cancelled" and "cancels" both give "cancel"."""
    if not word.isalpha():
        return word
    plain = re.sub("([aou])e(?=.)", r"\1", word.translate(_PLAIN))
    for plural, singular in _PLURALS.items():
        plain = re.sub(plural, singular, plain)
    return re.sub(r"(?<=...)(.)\1$", r"\1", _ENDING.sub("", plain))


@lru_cache(maxsize=512)
def stems(text: str) -> tuple[str, ...]:
    return tuple(map(stem, words(text)))


def content_stems(text: str) -> set[str]:
    return {stem(word) for word in words(text) if word not in FUNCTION_WORDS and not word.isdigit()}


def has_term(text: str, term: str, *, compounds: bool = True) -> bool:
    wanted, found = stems(term), stems(text)
    if not wanted:  # only signs, such as "!!!"
        return term in text
    if term.isupper() and len(term) == 2:  # "IT" is not "it"
        return bool(re.search(rf"\b{re.escape(term)}\b", text))
    if compounds and len(wanted) == 1 and len(only := wanted[0]) >= IN_COMPOUNDS and only.isalpha():
        return any(one.startswith(only) or one.endswith(only) for one in found)
    return f" {' '.join(wanted)} " in f" {' '.join(found)} "
