"""A JSON Schema's patterns: ECMAScript's syntax, matched within a time limit."""

from functools import lru_cache
from importlib import import_module
from types import SimpleNamespace

import regex

SECONDS = 0.25  # for one match
MOST_REPEATS = 100_000  # `regex` writes out each repeat that a pattern demands

_ECMASCRIPT = regex.compile(
    r"\\u\{(?P<code>[0-9a-fA-F]+)\}|\\k<(?P<group>\w+)>|\\c(?P<control>[a-zA-Z])|\\.|\[\^\]"
)
_TOKEN = regex.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]|\{(\d+)(?:,\d*)?\}|.", regex.DOTALL)


def search(pattern: str, text: str) -> bool:
    """Whether the pattern is found. Raises TimeoutError, or regex.error for a bad pattern."""
    return bool(_compiled(pattern).search(text, timeout=SECONDS))


def is_pattern(value: object) -> bool:
    """The check of the format `regex`. Raises regex.error."""
    return not isinstance(value, str) or bool(_compiled(value))


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> regex.Pattern[str]:
    pattern = _ECMASCRIPT.sub(_respelt, pattern)
    if _written_out(pattern) > MOST_REPEATS:
        raise regex.error(f"it demands more than {MOST_REPEATS} repeats")
    return regex.compile(pattern)


def _respelt(found: regex.Match[str]) -> str:
    if found["code"]:
        return rf"\U{found['code']:0>8}"
    if found["group"]:
        return f"(?P={found['group']})"
    if found["control"]:
        return rf"\x{ord(found['control']) % 32:02x}"
    return r"[\s\S]" if found[0] == "[^]" else found[0]


def _written_out(pattern: str) -> float:
    """The pattern's length with `x{3}` as `xxx`."""
    groups = [[0.0]]
    for token in _TOKEN.finditer(pattern):
        if token[1]:
            groups[-1][-1] *= max(float(token[1]), 1)
        elif token[0] == "(":
            groups.append([0])
        else:
            size = sum(groups.pop()) if token[0] == ")" and groups[1:] else 1
            groups[-1].append(size)
    return sum(map(sum, groups))


# jsonschema has no setting for its engine. `re` lacks \p{L}, and cannot be stopped.
for _module in ("_keywords", "_legacy_keywords", "_utils"):
    vars(import_module(f"jsonschema.{_module}"))["re"] = SimpleNamespace(search=search)
