"""Edits a text so that it has some words, or lacks them."""

# ruff: noqa: RUF001

import re

from habitd.store.rules import Exclude, Include
from habitd.store.wording import is_unspaced

_NAME = r"(?-i:[A-ZÄÖÜ])[\w.]*(?: (?-i:[A-ZÄÖÜ])[\w.]*){,2}"
_FAREWELL = (
    r"(?:(?:best|kind|warm|many|viele|liebe|beste|herzliche|schöne) )?(?:best|regards|wishes|cheers"
    r"|warmly|thanks|sincerely|yours|mit freundlichen grüßen|grü(?:ß|ss)e|gruß|mfg|lg|vg)"
)
_SIGN_OFF = re.compile(
    rf"(?:^|(?<=[.!?\n])) ?{_FAREWELL}(?:[,\n]\s*{_NAME}[.!]?|,?|(?<=cheers)[.!])\s*$", re.I
)
_HELLO = r"(?:hi|hello|hey|dear|hallo|moin|liebe[rs]?|good (?:day|morning)|guten tag)\b"
_GREETING = re.compile(rf"\s*{_HELLO}(?: [\w.]+){{,2}}[,!]\s*", re.I)
_ADDRESS = r"\S+@\S+|\w+://\S+"  # in which nothing is changed


def including(text: str, effect: Include) -> str:
    """A sign-off or a greeting takes the place of the text's own."""
    wanted, pattern = effect.text, _pattern(effect.text.rstrip(".!,") or effect.text)
    match effect.place:
        case "start":
            if re.match(rf"\W*{pattern}", text, re.I):
                return text
            if re.fullmatch(_HELLO, wanted, re.I) and re.match(rf"\s*{_HELLO}", text, re.I):
                return re.sub(_HELLO, lambda _: wanted, text, count=1, flags=re.I)  # the name stays
            own = _GREETING.match(text) if _GREETING.match(f"{wanted},") else None
            stop = "" if not wanted[-1].isalnum() else "," if _GREETING.match(f"{wanted},") else "."
            return f"{wanted}{stop} {text[own.end() if own else 0 :]}".strip()
        case "end":
            if re.search(rf"{pattern}\W*$", text, re.I):
                return text
            return _joined(_SIGN_OFF.sub("", text) if _SIGN_OFF.match(wanted) else text, wanted)
        case "anywhere":
            if re.search(pattern, text, re.I):
                return text
            end = own.start() if (own := _SIGN_OFF.search(text)) else len(text)
            return _joined(text[:end], wanted + "." * wanted[-1].isalnum()) + text[end:]


def excluding(text: str, effect: Exclude) -> str:
    """Links and mail addresses stay as they are, unless one is what must go."""
    if re.search(_ADDRESS, effect.text):
        return _without(text, effect).strip()
    parts = re.split(f"({_ADDRESS})", text)
    parts[::2] = [_without(part, effect) for part in parts[::2]]
    return "".join(parts).strip()


def _without(text: str, effect: Exclude) -> str:
    """Words that open a sentence go with their punctuation. A replacement takes a plural's "s"."""
    pattern, instead = _pattern(effect.text), effect.instead

    def replacement(found: re.Match[str]) -> str:
        assert instead
        opens = found[0][0].isupper() and re.search(r"(?:^|[.!?\n])\s*$", text[: found.start()])
        new = instead[0].upper() + instead[1:] if opens else instead
        return found[1] or new + found[0][len(effect.text) :].strip().lower()

    if instead:
        plural = _pattern(f"{effect.text}s") if effect.text.isalpha() else pattern
        return re.sub(rf"({_pattern(instead)})|{pattern}|{plural}", replacement, text, flags=re.I)
    if not any(map(str.isalnum, effect.text)):
        stand_in = {"!": ".", "?": ".", "—": ", ", "–": ", "}.get(effect.text, "")
        return re.sub(
            f"{' ?' * bool(stand_in)}(?:{pattern})+{' ?' * (stand_in == ', ')}", stand_in, text
        )
    opening = rf"(^ ?|[.!?] |\n){pattern}[\s,.!:;…–—-]*(.?)"
    while re.search(pattern, text, re.I):
        text = re.sub(opening, lambda found: found[1] + found[2].upper(), text, flags=re.I)
        text = re.sub(rf",? ?{pattern}", "", text, flags=re.I)
    return text


def _pattern(phrase: str) -> str:
    """Matches the phrase as whole words, whatever its spaces and apostrophes."""
    body = r"\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in phrase.split())
    first, last = (one.isalnum() and not is_unspaced(one) for one in (phrase[0], phrase[-1]))
    return r"(?<!\w)" * first + body + r"(?!\w|['’]t)" * last


def _joined(text: str, last: str) -> str:
    text = text.rstrip()
    stop, gap = "." * text[-1:].isalnum(), "\n\n" if "\n" in text else " "
    return f"{text}{stop}{gap}{last}".strip()
