"""Telling when a user's next message corrects the last answer."""

import re
from collections.abc import Iterable

from habitd.daemon.chat.messages import Exchange
from habitd.store.events import Answer
from habitd.store.wording import plain, words

_DENIAL = re.compile(
    r"(?:(?:no|nope|nein|non|nee|wrong)\s*(?:[,.!:;\u2013\u2014]|-\s|$)|no (?=the |not |i mean)"
    r"|not (?:that|this)\b|i meant\b|that(?:['\u2019]s| is| was) (?:wrong|not (?:right|it|what))\b"
    r"|wrong one\b)(.*)",
    re.DOTALL,
)
_POLITE = re.compile(r"thank|thx|danke|merci|that.?s (all|it|fine|ok|good|great|right)|all good")


def corrects(earlier: Exchange, message: str) -> bool:
    """A "no" to a question is an answer to it, and "no, thanks" is no complaint."""
    denial = _DENIAL.match(plain(message))
    return bool(denial and not _POLITE.search(denial[1]) and "?" not in earlier.last_words[-3:])


def is_dictated(new: Answer, old: Answer, earlier: Exchange, message: str) -> bool:
    """Whether the user said all that is new in it. Else it is only the model's next guess."""
    told, news = _wanted(message), _words(new) - _words(old)
    return type(new) is type(old) and bool(news & told) and news <= told | _words(earlier.input)


def keeps_the_tool(tool: str, others: Iterable[str], message: str) -> bool:
    """Unless the user speaks of another. A small model would turn "off" into "on" meanwhile."""
    return (_wanted(message) - {"the"}).isdisjoint(_words([*others]) - _words(tool))


def _wanted(message: str) -> set[str]:
    return set(words(re.sub(r"\b(not|nicht|pas)\b.*?(,|;|\bbut\b|$)", " ", plain(message))))


def _words(answer: Answer) -> set[str]:
    if isinstance(answer, dict | list):
        parts = answer.values() if isinstance(answer, dict) else answer
        return {word for part in parts for word in _words(part)}
    return set(words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(answer))))
