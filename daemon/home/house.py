"""The devices and tools that a request of Home Assistant describes."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import yaml
from pydantic import JsonValue

from habitd.daemon.outputs.tool_names import matching_tool
from habitd.store.records import Call
from habitd.store.wording import fold

LIVE, CLOCK, ITEMS = "GetLiveContext", "GetDateTime", "get_items"
ON, OFF = "HassTurnOn", "HassTurnOff"
SCRIPT = "script__"

_LISTED = re.compile(r"^(?:Static|Live) Context:.*\n((?:[- ].*\n?)+)", re.MULTILINE)
_SATELLITE = re.compile(r"^You are in area (.+?)(?: \(floor (.+)\))? and all generic", re.MULTILINE)
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # both read every value as text


@dataclass(frozen=True)
class Entity:
    names: tuple[str, ...]  # its own, and then its aliases
    domain: str
    areas: tuple[str, ...] = ()  # likewise, of its one area
    tool: str | None = None  # a script is called by a tool of its own

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Entity":
        names, areas = (str(row.get(key, "")).split(", ") for key in ("names", "areas"))
        return cls(tuple(names), str(row.get("domain")), tuple(filter(None, areas)))

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def area(self) -> str | None:
        return self.areas[0] if self.areas else None


@dataclass(frozen=True)
class House:
    entities: tuple[Entity, ...] = ()
    tools: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each name, with those of its arguments
    here: str | None = None  # the area of the satellite that is spoken to
    floor: str | None = None  # of that area

    @classmethod
    def of(cls, system: str, tools: Sequence[Mapping[str, Any]]) -> "House":
        """Reads a request's system prompt, and its tools as OpenAI's API writes them."""
        listed = _LISTED.search(system)
        functions = [table(tool.get("function", tool)) for tool in tools]
        scripts = [_script(one) for one in functions if str(one.get("name")).startswith(SCRIPT)]
        signatures = (
            (str(one.get("name")), (*table(table(one.get("parameters")).get("properties")),))
            for one in functions
        )
        entities = (*_entities(listed[0] if listed else ""), *scripts)
        return cls(entities, (*signatures,), *satellite_in(system))

    @cached_property
    def arguments(self) -> dict[str, tuple[str, ...]]:
        """By tool."""
        return dict(self.tools)

    def tool_for(self, intent: str) -> str | None:
        """The name under which the request offers an intent, whatever its prefix."""
        return matching_tool(intent, self.arguments)

    def call(self, intent: str, **arguments: JsonValue) -> Call | None:
        """None if no tool takes these arguments. A name alone will do for a name and a domain."""
        if not (tool := self.tool_for(intent)):
            return None
        given = {key: value for key, value in arguments.items() if value is not None}
        takes = self.arguments[tool]
        if "domain" not in takes and ("name" in given or intent not in (ON, OFF)):
            given.pop("domain", None)
        if intent == LIVE:  # older versions take no filter, and report everything
            given = {key: value for key, value in given.items() if key in takes}
        return Call(tool=tool, arguments=given) if given.keys() <= {*takes} else None

    def addressed(self, call: Call) -> tuple[Entity, ...]:
        """The entities that a call's name, area and domain pick out. Floors are not known."""
        given = call.arguments
        if scripts := [one for one in self.entities if one.tool == call.tool]:
            return (*scripts,)
        name, area = given.get("name") or given.get("todo_list"), given.get("area")
        domains = given.get("domain")
        domains = [domains] if isinstance(domains, str) else domains
        if not (name or area or domains) or "floor" in given:
            return ()
        return tuple(
            one
            for one in self.entities
            if (not name or _among(name, one.names))
            and (not area or _among(area, one.areas))
            and (not isinstance(domains, list) or one.domain in domains)
        )

    def addressed_by(self, calls: Iterable[Call]) -> tuple[Entity, ...]:
        return (*dict.fromkeys(one for call in calls for one in self.addressed(call)),)


def satellite_in(system: str) -> tuple[str | None, str | None]:
    """The area and the floor of the satellite that a system prompt names."""
    found = _SATELLITE.search(system)
    return (found[1], found[2]) if found else (None, None)


def intent_of(call: Call) -> str:
    return call.tool.rpartition("__")[2]


def rows_in(text: str) -> list[dict[str, Any]]:
    """The entities that a prompt or a live context lists, with every value as text."""
    with suppress(yaml.YAMLError, RecursionError):
        if (found := _LISTED.search(text)) and isinstance(
            rows := yaml.load(found[1], _LOADER), list
        ):
            return [row for row in rows if isinstance(table(row).get("names"), str)]
    return []


@lru_cache(maxsize=8)
def _entities(listing: str) -> tuple[Entity, ...]:
    return tuple(map(Entity.of, rows_in(listing)))


def _script(function: Mapping[str, Any]) -> Entity:
    tool, aliases = str(function["name"]), list[str]()
    if listed := re.search(r"Aliases: (\[.{1,500}])$", str(function.get("description"))):
        with suppress(SyntaxError, ValueError, TypeError):
            aliases = [*map(str, ast.literal_eval(listed[1]))]
    return Entity((*aliases, tool.removeprefix(SCRIPT).replace("_", " ")), "script", tool=tool)


def _among(name: JsonValue, names: Iterable[str]) -> bool:
    return fold(str(name)).strip() in map(fold, names)


def table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
