"""Edits a text so that it has some words, or lacks them."""

# ruff: noqa: RUF001

import re

from habitd.store.rules import Exclude, Include
from habitd.store.wording import is_unspaced

_SIGN_OFF = re.compile(
    r"(?:^|(?<=[.!?\n]))\s*(?:(?:best|kind|warm|many|viele|liebe|beste|herzliche|schöne) )?"
    r"(?:best|regards|wishes|cheers|thanks|sincerely|yours|mit freundlichen grüßen|grü(?:ß|ss)e|"
    r"gruß|mfg|lg|vg)"
    r"(?:(?:[,\n]\s*|\s+)(?-i:[A-Z])[\w.]*(?: (?-i:[A-Z])[\w.]*){,2}\W*|,?\s*)$",
    re.I,
)
_HELLO = r"(?:hi|hello|hey|dear|hallo|liebe[rs]?|guten tag)\b"
_GREETING = re.compile(rf"\s*{_HELLO}[^,.!\n]{{,30}}[,!]\s*", re.I)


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
    """Words that open a sentence or stand between commas go with their punctuation."""
    pattern, instead = _pattern(effect.text), effect.instead

    def replacement(found: re.Match[str]) -> str:
        assert instead
        opens = found[0][0].isupper() and re.search(r"(?:^|[.!?\n])\s*$", text[: found.start()])
        return instead[0].upper() + instead[1:] if opens else instead

    if instead:
        return re.sub(
            rf"({re.escape(instead)})|{pattern}", lambda f: f[1] or replacement(f), text, flags=re.I
        )
    if not any(map(str.isalnum, effect.text)):  # an exclamation mark still ends its sentence
        return re.sub(f"(?:{pattern})+", "." * (effect.text in ("!", "?")), text)
    opening = rf"(^\s*|[.!?]\s+|\n\s*){pattern}[\s,.!:;…–—-]*(.?)"
    while re.search(pattern, text, re.I):
        text = re.sub(opening, lambda found: found[1] + found[2].upper(), text, flags=re.I)
        text = re.sub(rf",? ?{pattern}", "", text, flags=re.I)
    return text.strip()


def _pattern(phrase: str) -> str:
    """Matches the phrase as whole words, whatever its spaces and apostrophes."""
    body = r"\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in phrase.split())
    first, last = (one.isalnum() and not is_unspaced(one) for one in (phrase[0], phrase[-1]))
    return r"(?<!\w)" * first + body + r"(?!\w)" * last


def _joined(text: str, last: str) -> str:
    text = text.rstrip()
    return (
        f"{text}{'.' * text[-1:].isalnum()}{chr(10) * 2 if chr(10) in text else ' '}{last}".strip()
    )
