"""Finds the words that a sentence asks for in an answer, or forbids."""

import re
from collections.abc import Iterator
from typing import Literal

from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.sentences import (
    ALWAYS,
    FOR,
    IMPERATIVE,
    NOT,
    QUOTE,
    Sentence,
    any_of,
    split,
)
from habitd.store.rules import Effect, Exclude, Include

_FORBIDS = (
    NOT
    + "|"
    + any_of(
        "stop avoid drop skip cut ban(?:ned)? forbidden remove lose hate quit without leave_out",
        "can'?t cannot rid_of too",
        "vermeide\\w* verboten tabu weg(?:lassen)? streich\\w* verzichte\\w* raus schluss_mit",
    )
)
_ENDS = any_of(
    "sign(?:s|ed|ing)?(?:[_-]?off)? signature end(?:s|ing)? clos(?:es?|ing) finish(?:es)? append",
    "last_line bottom unterschreib\\w*",
    "unterschrift beende\\w* ende[nt]? (?:ab)?schl(?:uss|ieß)\\w*",
    "unter_jede\\w* grußformel verabschiede\\w*",
)
_STARTS = any_of(
    "start(?:s|ing|en?)? begin(?:s|n\\w*)? open(?:s|ing)? greet(?:ing)? lead_with first",
    "anfang\\w* fange? anrede begrüß\\w*",
)
_WANTS = any_of(
    "says? writes? use adds? includes? mentions? contains?",
    "tell offer point give gets? put link always",
    "(?:sag|schreib|nutz|benutz|verwend|erwähn|nenn|füg|ergänz|enthalt|biet|verweis|bekomm)\\w*",
    "immer",
    "hinweis\\w* angeben rein dazu",
)
_FOR_OLD = any_of("instead_of rather_than in_place_of not never (?:an)?statt anstelle_von nicht")
_FOR_NEW = (
    any_of("with to by use say write it's but sondern durch lieber schreibe? sage?") + "|[-=]+>"
)
_ADDRESS = (
    r"[\w.+-]+@[\w.-]+\w|https?://\S*[\w/]|"
    r"\b(?:[\w-]+\.)+[a-z]{2,}(?:/\S*\w)?|\+?\d[\d /-]{5,}\d|\b[A-Z]{3,}\d+\b"
)
_OUR_WORD = (
    r"\b(?:we say|we call them|wir sagen|es heißt) (\w+),? (?:and |und )?(?:not|nicht) (\w+)$"
)
_SIGNS = {"exclamation (?:mark|point)s?": "!", "ausrufezeichen": "!"}
_UNQUOTED = (
    r"(?:sign(?: off)?|end|close|start|begin|open|unterschreibe?|beende|beginne)\b"
    r"[\w ]*? (?:with|as|mit):? ((?-i:[A-Z]).{,40})$",
    r"\b(?:the word|das wort) (\w+)",
    r"\b(?:never|don'?t|do not|stop) (?:say(?:ing)?|writ(?:e|ing)) (?!that|in\b|an?\b|so\b)(\w+)$",
)


def find(gist: str, sentence: Sentence, case: Case) -> tuple[list[Effect], str] | None:
    """The effects, and the clause with their condition."""
    clause, said = split(gist)
    if not re.search(QUOTE, said):
        said, sentence = _with_quotes(said, sentence)
    if not (effects := [*_effects(said, sentence)]):
        return None
    clause = clause or _subject(said)
    # "Say 'yes'" is about one answer, where "sign off with" or "always say" is about all.
    general = clause or re.search(ALWAYS, sentence.masked, re.I)
    effects = [
        e for e in effects if general or not (isinstance(e, Include) and e.place == "anywhere")
    ]
    return (
        (effects, clause) if effects and not re.search(rf"{QUOTE} (?:here|hier)\b", said) else None
    )


def _with_quotes(said: str, sentence: Sentence) -> tuple[str, Sentence]:
    """Treats as quoted what could only be meant word for word, such as an address."""
    if pair := re.search(_OUR_WORD, said, re.I):
        first, second = (chr(0xE000 + len(sentence.quotes) + place) for place in (0, 1))
        return f"say {first} not {second}", Sentence(
            sentence.masked, (*sentence.quotes, *pair.groups())
        )
    for pattern in (*_SIGNS, f"({_ADDRESS})", *_UNQUOTED):
        if found := re.search(pattern, said, 0 if _ADDRESS in pattern else re.I):
            start, end = found.span(found.lastindex or 0)
            text, mask = _SIGNS.get(pattern, said[start:end]), chr(0xE000 + len(sentence.quotes))
            masked = f"{said[:start]}{mask}{said[end:]}"
            return masked, Sentence(sentence.masked, (*sentence.quotes, text))
    return said, sentence


def _effects(said: str, sentence: Sentence) -> Iterator[Effect]:
    """Each quote is read by the words before it, or else after it, or else like the one before."""
    between, quotes = re.split(QUOTE, said), sentence.quoted(said)
    placed = any(re.search(f"{_ENDS}|{_STARTS}", part, re.I) for part in between)
    if len(quotes) == 2 and not placed and (pair := _replacement(between, *quotes)):
        yield pair
        return
    kind = None
    for place, text in enumerate(quotes):
        before, after = between[place], re.split(r",| and | und ", between[place + 1])[0]
        previous = kind
        kind = _kind(f"{before} {after}") or kind or _kind(between[-1].partition(",")[0])
        if place and re.search(rf"(?:{_FOR_OLD}) $", before, re.I):
            kind = "never" if previous else None
        if re.search(r"\bis (?:way )?too\b", after):
            kind = "never"
        if kind:
            yield Exclude(text=text) if kind == "never" else Include(text=text, place=kind)


def _kind(words: str) -> Literal["never", "start", "end", "anywhere"] | None:
    words = re.sub(
        r"(?:don'?t|never) forget|vergiss (?:nicht|nie)|nicht vergessen",
        "always",
        words,
        flags=re.I,
    )
    if re.search(_FORBIDS, re.split(r",(?= \w+ )| but | - ", words)[-1], re.I):
        return "never"
    if re.search(_ENDS, words, re.I):
        return "end"
    if re.search(_STARTS, words, re.I):
        return "start"
    return "anywhere" if re.search(_WANTS, words, re.I) else None


def _replacement(between: list[str], first: str, second: str) -> Exclude | None:
    opening, middle, ending = between
    drops = rf"{_FORBIDS}|{_FOR_OLD}|\b(?:replace|change|swap|ersetz\w*)"
    if re.search(r"\b(?:and|und)\b(?! (?:not|nicht) $)", middle) and not re.search(
        "instead|statt", ending
    ):
        return None
    if re.search(drops, f"{opening} {ending}", re.I) or re.fullmatch(r" ?[-=]+> ?", middle):
        listed = re.search(r"\b(?:or|nor|oder|noch)\b|always|immer", middle, re.I)
        new = re.search(_FOR_NEW, middle, re.I) or re.search(_FOR_OLD + "$", opening.strip(), re.I)
        return Exclude(text=first, instead=second) if new and not listed else None
    wanted = re.search(f"{_WANTS}|call|it's|^\\W*$", opening, re.I) and re.search(
        _FOR_OLD, middle, re.I
    )
    return Exclude(text=second, instead=first) if wanted else None


def _subject(said: str) -> str:
    """As in "replies to complaints must include", or "never write that to new customers"."""
    modal = any_of("must should needs? gets? ha(?:s|ve)_to m[uü]ss(?:en)? soll(?:en)? bekommen")
    verb = re.search(rf"{IMPERATIVE}|{modal}|:", said, re.I)
    if verb and not re.search(QUOTE, opening := said[: verb.start()]):
        marked = re.match(FOR, opening, re.I) or re.match(f"{modal}|:", verb[0], re.I)
        if marked and opening.strip():
            return opening
    later = re.search(rf"{QUOTE} (?:{any_of('for in to on bei für')}) ([^,]+)$", said, re.I)
    return later[1] if later and not re.search(f"{QUOTE}|{_ENDS}|{_STARTS}", later[1], re.I) else ""
