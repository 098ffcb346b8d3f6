"""Finds the label or tool that a sentence asks for, as in "send it to finance"."""

import re
from collections.abc import Collection

from habitd.daemon.rules.reading.sentences import (
    ALWAYS,
    FOR,
    IF,
    NOT,
    UNLESS,
    Sentence,
    any_of,
    without_remark,
)
from habitd.daemon.rules.terms import stems
from habitd.daemon.text import unslug

_TOWARDS = (
    any_of("to as for under into with ans? zu[mr]? als nach unter ins? bei für vom") + "|[-=]*>|=|:"
)
_LEAD = any_of(
    "should must needs? ha(?:s|ve) be is are gets? go(?:es)? belongs? counts? means? always just",
    "(?:send|route|put|file|mark|tag|flag|give|pass|hand|forward|escalate|classify|treat)(?:e?d)?",
    "label(?:l?ed)? sent use call pick choose handled? by handles gets straight directly over then",
    "it it's that's that this them those these they the an? our please now all team i want",
    "category department queue tool job case matter one of from_now_on",
    "geh(?:t|en) gehör(?:t|en) komm(?:t|en) ist sind soll(?:en)? m[uü]ss(?:en)? immer bitte sofort",
    "(?:schick|leit|nimm|gib|nutz|verwend|markier)(?:e|en)? weiter(?:leiten)?",
    "einordnen direkt dann",
    "das es die de[rnm] ein(?:e[nr]?)? fall sache macht übernimmt abteilung kategorie",
)
_DENIED = rf"(?:{NOT}|instead of|rather than|(?:an)?statt)(?: (?:{_TOWARDS}|{_LEAD}))* ?$"
_LINKS = (
    any_of(
        "is are means? go(?:es)? belongs? counts? should must needs? ha(?:s|ve) gets? to as always",
        "use under ans ins vom",
        r"ist sind geh\w+ komm\w+ soll\w* m[uü]ss\w* an",
        r"zu[mr]? als immer bitte it's that's handle[sd]",
    )
    + "|[>=:?]"
)
_SENDS = any_of(
    "please pls always just send route put file",
    "mark tag flag give pass hand forward escalate classify",
    "treat label use pick choose should be i want bitte immer (?:schick|leit|nimm|gib|markier)e?",
)
_THERE = any_of("there that_(?:label|team|way) dorthin dahin")


def find(
    gist: str, sentence: Sentence, names: Collection[str], expected: str | None
) -> tuple[str, str] | None:
    """The name, and the rest of the sentence, which is the condition."""
    places = [
        (start, end, name)
        for name in names
        for start, end in _places(gist, sentence, name)
        if not re.search(_DENIED, gist[:start], re.I)
    ]
    if not places and expected and (there := re.search(_THERE, gist, re.I)):
        places = [(*there.span(), expected)]
    if not places or re.match(r"(?:please |bitte )?(?:never|don'?t|do not|nie)\b", gist, re.I):
        return None

    def likelihood(place: tuple[int, int, str]) -> tuple[bool, bool, int, int]:
        start, end, name = place
        led = re.search(rf"(?:{_TOWARDS}) ?(?:\w{{,3}} )?$", gist[:start])
        return name == expected, bool(led), end, -start

    start, end, name = max(places, key=likelihood)
    before = re.sub(rf"(?>{_LEAD}|{_TOWARDS}|[\s?-])*+$", "", gist[:start], flags=re.I)
    lead, before = gist[len(before) : start], re.sub(rf"^(?>{_SENDS} )*", "", before, flags=re.I)
    if not re.search(f"{_LINKS}|{IF}|{ALWAYS}", f"{lead} {gist[end:]}" if before else gist, re.I):
        before = before if re.match(f"{IF}|{FOR}|{ALWAYS}", before, re.I) else ""
    after = _later_condition(gist[end:], alone=not before)
    joint = " " if re.match(UNLESS, after, re.I) else " and "
    return name, joint.join(filter(None, (before.strip(" ,"), after)))


def _later_condition(after: str, *, alone: bool) -> str:
    """As in "finance, if it is over 500", or if it is `alone`, "finance handles all refunds"."""
    if marked := re.match(rf"\W*(?:\w+,? ){{,3}}?(?:{IF}|(?={UNLESS}))", after, re.I):
        return without_remark(after[marked.end() :])
    owns = rf" (?:{_LEAD} )*?(?:handles?|gets?|takes?|for|übernimmt|macht|für|bei) "
    found = re.match(owns, after, re.I) if alone else None
    return without_remark(after[found.end() :]) if found else ""


def _places(gist: str, sentence: Sentence, name: str) -> list[tuple[int, int]]:
    """Where the name stands, in any case and spelling, or in quotes."""
    wanted = stems(unslug(name))
    tokens = [*re.finditer(r"[^\W_]+|[\ue000-\ue0ff]", gist)]
    runs = (
        (first, last)
        for size in {1, len(wanted)}
        for first, last in zip(tokens, tokens[size - 1 :], strict=False)
    )
    spans = ((first.start(), last.end()) for first, last in runs)
    return [
        (a, b) for a, b in spans if wanted and stems(unslug(sentence.spelt(gist[a:b]))) == wanted
    ]
