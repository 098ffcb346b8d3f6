"""Finds the label or tool that a sentence asks for, as in "send it to finance"."""

import re
from collections.abc import Collection

from habitd.daemon.rules.reading.sentences import (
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

_TOWARDS = any_of("to as for under into with an zu[mr]? als nach unter in bei") + "|[-=]*>|=|:"
_LEAD = any_of(
    "should must needs? ha(?:s|ve) be is are gets? go(?:es)? belongs? counts? means? always just",
    "(?:send|route|put|file|mark|tag|flag|give|pass|hand|forward|escalate|classify|treat)(?:e?d)?",
    "label(?:l?ed)? sent use call pick choose handled? by handles gets straight directly over then",
    "it it's that's that this them those these they the an? our please now all team i want",
    "category department queue tool job case matter one of from_now_on",
    "geh(?:t|en) gehör(?:t|en) komm(?:t|en) ist sind soll(?:en)? m[uü]ss(?:en)? immer bitte sofort",
    "(?:schick|leit|nimm|gib|nutz|verwend|markier)(?:e|en)? weiter(?:leiten)? einordnen direkt dann",
    "das es die de[rnm] ein(?:e[nr]?)? fall sache macht übernimmt abteilung kategorie",
)
_DENIED = rf"(?:{NOT}|instead of|rather than|(?:an)?statt)(?: (?:{_TOWARDS}|{_LEAD}))* ?$"
_THERE = any_of("there that_(?:label|team|way) dorthin dahin")


def find(
    gist: str, sentence: Sentence, names: Collection[str], expected: str | None
) -> tuple[str, str] | None:
    """The name, and the rest of the sentence, which is the condition."""
    places = [
        (
            name == expected,
            bool(re.search(rf"(?:{_TOWARDS}) ?(?:\w{{,3}} )?$", gist[:start])),
            start,
            end,
            name,
        )
        for name in names
        for start, end in _places(gist, sentence, name)
        if not re.search(_DENIED, gist[:start], re.I)
    ]
    if not places and expected and (there := re.search(_THERE, gist, re.I)):
        places = [(True, True, *there.span(), expected)]
    if not places or re.match(r"(?:please |bitte )?(?:never|don'?t|do not|nie)\b", gist, re.I):
        return None
    *_, start, end, name = max(places, key=lambda p: (*p[:2], p[3], -p[2]))
    before, after = _without_lead(gist[:start]), gist[end:]
    if later := re.search(rf"{IF}|{UNLESS}|{FOR}", after, re.I):
        remark = re.search(r",| - ", after[: later.start()])
        marked = (
            re.match(f"{IF}|{UNLESS}", later[0], re.I) and len(after[: later.start()].split()) < 4
        )
        after = without_remark(after[later.start() :]) if marked or not remark else ""
    elif not before:  # "finance handles anything over 500"
        after = without_remark(re.sub(rf"^(?:{_LEAD}|{_TOWARDS}|\s)+", "", after, flags=re.I))
    else:
        after = ""
    joint = " " if re.match(UNLESS, after, re.I) else " and "
    return name, joint.join(filter(None, (before, re.sub(rf"^{IF}", "", after, flags=re.I))))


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


def _without_lead(before: str) -> str:
    """Less the words that lead up to the name. A comma ends them, as a German verb precedes it."""
    before = re.sub(rf"(?:{_LEAD}|{_TOWARDS}|[\s?-])*$", "", before, flags=re.I)
    before = (
        re.sub(rf"^(?:{_LEAD} )*(?={IF}|\w)", "", before, flags=re.I)
        if _opens_with_verb(before)
        else before
    )
    return before.strip(" ,")


def _opens_with_verb(text: str) -> bool:
    return not re.match(r"(?:the|an?|this|it|they|i|all|die|das|de[rnm]|ein\w*|one) ", text, re.I)
