"""Splits a comment into sentences, and a sentence into its condition and its consequence.

Quoted words become one private character each, so that no pattern looks inside them.
"""

# ruff: noqa: RUF001

import re
from dataclasses import dataclass
from typing import Self

from habitd.store.wording import alternation

QUOTE = "[\ue000-\ue0ff]"
_FIRST, _PLAIN = 0xE000, str.maketrans({"’": "'", "–": "-", "—": " - ", "→": "->"})
_QUOTED = re.compile(
    r"[\"“„«»`]([^\"“”„«»`]+)[\"”“»«`]|(?<!\w)['‘‚](\S.*?)['’‘](?!\w)|([\ue000-\ue0ff])"
)


def any_of(*lists: str) -> str:
    """An `alternation` that matches only whole words."""
    return rf"(?<![\w']){alternation(*lists)}(?![\w'])"


IF = any_of(
    "(?:only_)?if when(?:ever)? any_?time every_time each_time as_soon_as in_case once",
    "(?:immer_|nur_)?wenn falls sobald sofern",
)
UNLESS = any_of("unless except(?:_for|_if|_when)? but_not außer(?:_wenn|_bei)? es_sei_denn,?")
FOR = any_of("for bei[m]? für on in with ab to an")
NOT = any_of("not no never don'?t doesn'?t isn'?t nicht nie(?:mals)? kein(?:e[nmr]?)? ohne")
PRONOUN = any_of(
    "i we you they he she it someone somebody anyone people ich wir sie er es jemand man"
)
IMPERATIVE = any_of(
    "always never please just don'?t do_not use set make put send route say write add include",
    "mention tell offer start begin open end close sign call turn switch book assume default",
    "immer nie(?:mals)? bitte (?:nimm|mach|setz|stell|schick|schreib|sag|nutz|verwend|erwähn)e?",
    "(?:start|beginn|beend|schalt|nenn|füg|unterschreib)e?",
)
ALWAYS = any_of(
    "always every each (?<!after_)all any\\w* every\\w+ from_now_on in_future going_forward never",
    "immer stets alle[s]? jede[rsnm]? ab_(?:jetzt|sofort) künftig in_zukunft grundsätzlich nie",
)
_INTERJECTION = any_of(
    "ha ok(?:ay)? no(?=[,.!]) nope wrong also so btw fyi and from_now_on in_future going_forward",
    "rule note remember(?=[,:]) nein falsch ab_(?:jetzt|sofort) künftig in_zukunft übrigens und",
)
_BECAUSE = any_of(
    "because bc since(?=_[a-z]) so_that so_they so_we so_i otherwise as_(?:they|we|it|that)",
    "no_matter regardless whatever around_here weil denn damit sonst egal unabhängig",
)
_REVOKES = any_of(
    r"no_longer used_to nicht_mehr(?!_als) (?:not|\w+n't)(?=.*_(?:go|be)_.*any_?more)",
    "just_because nur_weil",
)
_ONCE = any_of(
    "this_(?:one|time) one-off today after_all already could_be probably was were had said",
    "ausnahmsweise diesmal heute schon wahrscheinlich war hatte gesagt (?<=,_)so (?<=[a-z]_)so",
)
_ASIDE = rf"\s*(?:\([^)]*\)|,?\s*{_BECAUSE}.*|, da .*|,? don't (?:make|create|open) [^,]*(?=,))"
_END = re.compile(
    r"(?<![\d\s])(?<!\bz\.B)(?<!\be\.g)(?<!\b[NnDM]r)[.!]+(?:\s+|$)|[;\n]|(?<=\d{3})\. "
)
_THEN = r"\s*(?:,?\s*\b(?:then|dann)\b|,(?!\d)|:(?!\d|/)|[-=]+>|\?| [-=] )\s*"


@dataclass(frozen=True)
class Sentence:
    masked: str
    quotes: tuple[str, ...]

    @classmethod
    def all_of(cls, comment: str) -> list[Self]:
        quotes: list[str] = []

        def mask(found: re.Match[str]) -> str:
            quotes.append(next(filter(None, found.groups())).strip())
            ends = re.search(r"[.!]$", quotes[-1]) and re.match(
                r" [A-Z]\w+ ", comment[found.end() :]
            )
            return chr(_FIRST + len(quotes) - 1) + "." * bool(ends)

        parts = _END.split(_QUOTED.sub(mask, comment, count=256).translate(_PLAIN))
        return [cls(" ".join(part.split()), (*quotes,)) for part in parts if part.strip()]

    @property
    def gist(self) -> str:
        """Without interjections, reasons and brackets."""
        opened = re.sub(rf"^(?:{_INTERJECTION}[\s,:!-]*)+", "", self.masked, flags=re.I)
        return re.sub(_ASIDE, "", opened, flags=re.I).strip(" .")

    @property
    def is_general(self) -> bool:
        """Whether it may state a rule: it is no question, retraction or remark on one task."""
        if self.masked.endswith("?") or re.search(_REVOKES, self.masked, re.I):
            return False
        marked = re.search(f"{IF}|{ALWAYS}|{QUOTE}|those|sowas", self.masked, re.I)
        once = re.search(_ONCE, self.gist, re.I)
        return not once or bool(marked and not once[0].startswith(("this", "one", "ausnahm")))

    def spelt(self, masked: str, mark: str = "") -> str:
        """A part of it with its quoted words, each between two `mark`s."""
        return re.sub(QUOTE, lambda one: mark + self.quotes[ord(one[0]) - _FIRST] + mark, masked)

    def quoted(self, masked: str) -> list[str]:
        return [self.spelt(one) for one in re.findall(QUOTE, masked)]


def split(gist: str) -> tuple[str, str]:
    """The condition, which is empty if no word marks one, and the consequence."""
    strong = re.match(f"{IF}|{UNLESS}", gist, re.I)
    if not strong and (later := re.search(f"{IF}|{UNLESS}", gist, re.I)):
        return without_remark(gist[later.start() :]), gist[: later.start()].strip(" ,")
    if phrase := re.match(rf"({FOR} {QUOTE}(?: (?:or|oder) {QUOTE})*)[,:]? (.+)", gist, re.I):
        return phrase[1], phrase[2]
    breaks = [*re.finditer(_THEN, gist)]
    opens = rf"{IMPERATIVE}|{PRONOUN}|(?:the|der|die|das|ist|geht|soll|muss)\b"
    found = next((one for one in breaks if re.match(opens, gist[one.end() :], re.I)), None)
    if strong or re.match(FOR, gist, re.I):
        verbs = re.finditer(rf"({PRONOUN}|\bto)? (?={IMPERATIVE})", gist, re.I)
        found = found or next(iter(breaks), None) or next((v for v in verbs if not v[1]), None)
        if found:
            return gist[: found.start()], gist[found.end() :]
    return "", gist


def without_remark(clause: str) -> str:
    """A clause that ends its sentence, less a remark that follows it."""
    remark = rf" - .*|, (?:{PRONOUN}|(?:that|those|these|das|not|nicht|please|bitte)\b).*"
    return re.sub(remark, "", clause, flags=re.I).strip(" ,")
