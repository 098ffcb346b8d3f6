"""Reads a new timer's length and name, where Home Assistant's templates lack the wording."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from pydantic import JsonValue

from habitd.daemon.home.actions import Effect
from habitd.daemon.home.meaning import Meaning
from habitd.daemon.home.orders import Order
from habitd.daemon.home.words import Word

_SECONDS = {"hours": 3600, "minutes": 60, "seconds": 1}
_ABOUT_ANOTHER = ("ask", "negation", "other", "cancel", "stop", "pause", "off", "up", "down", "by")


def new_timer(words: Sequence[Word]) -> Meaning | None:
    if any(word.has(*_ABOUT_ANOTHER) for word in words) or sum(w.unknown for w in words) > 1:
        return None
    seconds = sum(60 * int(word.value("minutes") or 0) for word in words)
    values = Counter[str]()
    for word, unit in pairwise(words):
        seconds += round(sum((word.number or 0) * n for u, n in _SECONDS.items() if unit.has(u)))
    for name, size in _SECONDS.items():
        values[name], seconds = divmod(seconds, size)
    named = (one.said for one, after in pairwise(words) if one.unknown and after.has("timer"))
    given: dict[str, JsonValue] = {**+values, "name": next(named, None)}
    unread = any(word.unknown for word in words) and not given["name"]
    return Meaning((Order(Effect("HassStartTimer", given)),)) if +values and not unread else None
