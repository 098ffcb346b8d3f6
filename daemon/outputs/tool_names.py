"""Finds a tool under another prefix: `HassTurnOn`, `intent__HassTurnOn`, `intent.HassTurnOn`."""

import re
from collections.abc import Collection
from typing import Any

from habitd.store.outputs import Calls, Output

_SEPARATOR = re.compile(r"(?<=.)(?:__|[./:])(?=.)")


def matching_tool(name: str, offered: Collection[str], known: Collection[str] = ()) -> str | None:
    """The offered tool that has this name, or the only one that differs from it in its prefix.

    `known` are the tools that `name` was used among. If two of those differ in nothing but their
    prefixes, as `light.on` and `fan.on` do, the prefix has a meaning, and neither matches another.
    Unless `name` is among them, a prefix may come, go or change its separator, but is not replaced.
    """
    if name in offered:
        return name
    bare = _parts(name)[-1]
    alike = {one for one in offered if _parts(one)[-1] == bare}
    if len(alike) != 1 or len({one for one in known if _parts(one)[-1] == bare}) > 1:
        return None
    shorter, longer = sorted(map(_parts, (name, match := alike.pop())), key=len)
    return match if name in known or longer[-len(shorter) :] == shorter else None


def renamed(answer: Output, offered: Collection[str], known: Collection[str] = ()) -> Output:
    """The answer with each call's tool under its offered name. One with no match keeps its own."""
    if not isinstance(answer, Calls) or all(call.tool in offered for call in answer.calls):
        return answer
    own = {*tools_in(answer)}
    new = {name: matching_tool(name, offered, known) or name for name in own}
    if len({*new.values()}) < len(own):  # two tools would become one
        return answer
    return Calls(tuple(call.model_copy(update={"tool": new[call.tool]}) for call in answer.calls))


def tools_in(answer: Output) -> list[str]:
    return [call.tool for call in answer.calls] if isinstance(answer, Calls) else []


def name_of(tool: dict[str, Any]) -> str:
    """The name in a request's definition of a tool."""
    function = tool.get("function", tool.get("custom", tool))
    return str(function.get("name")) if isinstance(function, dict) else ""


def _parts(name: str) -> list[str]:
    return _SEPARATOR.split(name)
