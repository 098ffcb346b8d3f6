"""The fields by which a file says that a row, or one message of a chat, is not to be learnt."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from habitd.daemon.fields import name_key
from habitd.daemon.text import shorten

_APPROVES = re.compile(
    r"kto( tag| label)?|reward|score|weight|rating|grade|vote|feedback|verdict|preference|thumbs?"
    r"|thumbs? up|upvoted?|liked?|correct(ness)?|right|good|ok|valid|approved|accepted|verified"
    r"|desirable|helpful|preferred|chosen|positive|success(ful)?|pass(ed)?|keep|include|use"
    r"|train(able|ing| on turn)?|(calculate |compute )?loss( mask| weight)?"
)
_DISAPPROVES = re.compile(
    r"wrong|incorrect|bad|invalid|undesirable|negative|failed|thumbs? down|downvoted?"
    r"|disliked?|skip|ignored?|excluded?|discard(ed)?|deleted|masked|do not train"
)
_NO = re.compile(
    r"false|falsch|faux|falso|no?|nein|non|wrong|incorrect|bad|negative|rejected|fail(ed)?"
    r"|undesirable|disliked?|(thumbs?[ _-]?)?down(vote)?|\N{THUMBS DOWN SIGN}"
)
_YES = re.compile(r"true|wahr|vrai|verdadero|y(es)?|ja|oui|x|1(\.0)?")
_NUMBER = re.compile(r"-?\d*[.,]?\d+(e-?\d+)?")
_SHARES = ("reward", "score")  # as in feedback, only more than a half is right


def negation(fields: Mapping[str, Any]) -> str | None:
    """Says which field marks the answer as wrong or as not for training, if one does."""
    for name, value in fields.items():
        if isinstance(value, dict) and _plain(name) in ("metadata", "meta", "feedback"):
            found = any(_negates(_plain(key), inner) for key, inner in value.items())
        else:
            found = _negates(_plain(name), value)
        if found:
            return f"{shorten(name)} marks the answer as wrong, or as not for training"
    return None


def _negates(name: str, value: Any) -> bool:
    if not isinstance(value, str | int | float):
        return False
    if name == "label":  # which as a number or a word is a class
        return str(value).strip().casefold() == "false"
    if name == "rejected":  # which as a number or a word is the worse answer of a pair
        return str(value).strip().casefold() == "true"
    if _DISAPPROVES.fullmatch(name):
        return bool(_YES.fullmatch(str(value).strip().casefold()))
    if not _APPROVES.fullmatch(name):
        return False
    if _NUMBER.fullmatch(said := str(value).strip().casefold()[:40]):
        return float(said.replace(",", ".")) <= (0.5 if name in _SHARES else 0)
    return bool(_NO.fullmatch(said))


@lru_cache(1024)
def _plain(name: str) -> str:
    words = name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|-", " ", name))
    return re.sub(r"^(is|was|should|user|human) |\?$", "", words)
