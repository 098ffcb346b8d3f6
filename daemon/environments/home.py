"""A simulated home. Its tools have the names and arguments of Home Assistant's intents."""

import random
from collections.abc import AsyncIterator, Collection, Iterator, Set
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import Field, JsonValue

from habitd.daemon.config.agent import Setting
from habitd.daemon.config.section import Section
from habitd.daemon.environments.options import read_options
from habitd.daemon.home import templates
from habitd.daemon.home.actions import LIGHT
from habitd.daemon.home.house import OFF, ON, Entity
from habitd.daemon.home.vocabulary import vocabulary
from habitd.daemon.outputs.tool_names import matching_tool
from habitd.daemon.text import unknown
from habitd.daemon.tools.environment import Observation, Option, Profile
from habitd.store.records import Call, ToolSpec
from habitd.store.wording import fold

ASK = "HassGetState"
DAY, NIGHT = "day", "night"  # all is off by day, and on at night
LEVELS = (20, 50, 75)

Names = tuple[Annotated[str, Field(min_length=1)], ...]


class House(Section):
    lights: Names = ("kitchen light", "desk lamp", "bedroom light", "hall light", "porch light")
    switches: Names = ("coffee machine", "fan", "radio", "heater", "garden pump")
    covers: Names = ()
    locks: Names = ()
    languages: Names = ()  # to word tasks in, by Home Assistant's templates


def _tool(name: str, description: str, **more: JsonValue) -> ToolSpec:
    properties: dict[str, JsonValue] = {"name": {"type": "string"}, **more}
    schema: dict[str, JsonValue] = {"properties": properties, "required": [*properties]}
    return ToolSpec(name=name, description=description, parameters=schema)


TOOLS = (
    _tool(ON, "Turns a device on."),
    _tool(OFF, "Turns a device off."),
    _tool(LIGHT, "Dims a light.", brightness={"type": "integer", "minimum": 0, "maximum": 100}),
    _tool(ASK, "Says whether a device is on."),
)


class Home:
    def __init__(self, house: House, offered: Collection[str] = ()) -> None:
        """Each tool takes the prefix that it has among the `offered` names."""
        self._house, self._rng = house, random.Random(0)
        kinds = {"light": house.lights, "switch": house.switches, "cover": house.covers}
        kinds["lock"] = house.locks
        self._domains = {name: domain for domain, names in kinds.items() for name in names}
        self._names = {fold(name): name for name in self._domains}
        self._tools = {one.name: matching_tool(one.name, offered) or one.name for one in TOOLS}
        self._levels, self._read = dict[str, int](), set[str]()

    async def describe(self) -> Profile:
        text = f"A home with these devices: {', '.join(self._names.values())}."
        tools = (one.model_copy(update={"name": self._tools[one.name]}) for one in TOOLS)
        return Profile(text=text, tools=(*tools,), worlds={DAY: None, NIGHT: None})

    async def reset(self, world: str) -> Observation:
        self._levels = dict.fromkeys(self._names.values(), 100 if world == NIGHT else 0)
        self._read = set()
        return self._observe("")

    async def step(self, call: Call) -> Observation:
        said = str(call.arguments.get("name"))
        if not (name := self._names.get(fold(said))):
            return self._observe(unknown("device", said, self._levels), failed=True)
        intent = matching_tool(call.tool, self._tools) or ""
        level = {ON: 100, OFF: 0}.get(intent, call.arguments.get("brightness"))
        if intent == ASK:
            self._read.add(f"{name} was read")
        elif intent == LIGHT and name not in self._house.lights:
            return self._observe(f"{name} cannot be dimmed", failed=True)
        elif isinstance(level, int) and 0 <= level <= 100:
            self._levels[name] = level
        else:
            return self._observe("brightness must be from 0 to 100", failed=True)
        return self._observe(f"The {self._state(name)}.")

    async def check(self) -> Set[str]:
        return {*map(self._state, self._levels), *self._read}

    def _state(self, name: str) -> str:
        level = self._levels[name]
        return f"{name} is " + {0: "off", 100: "on"}.get(level, f"at {level}%")

    def _observe(self, text: str, *, failed: bool = False) -> Observation:
        return Observation(text=text, failed=failed, options=tuple(self._options()))

    def _options(self) -> Iterator[Option]:
        def option(wording: str, tool: str, **arguments: JsonValue) -> Option:
            return Option(call=Call(tool=self._tools[tool], arguments=arguments), wording=wording)

        for name, level in self._levels.items():
            yield option(f"is the {name} on", ASK, name=name)
            tool = OFF if level else ON
            yield option(self._wording(tool, name), tool, name=name)
            for new in LEVELS if name in self._house.lights else ():
                yield option(f"set the {name} to {new} percent", LIGHT, name=name, brightness=new)

    def _wording(self, tool: str, name: str) -> str:
        domain, languages = self._domains[name], self._house.languages
        if languages:
            entity = Entity((name,), domain)
            if drawn := templates.wording(self._rng.choice(languages), tool, entity, self._rng):
                return drawn
        return vocabulary("en").command(tool, domain, f"the {name}") or ""


@asynccontextmanager
async def open_home(setting: Setting) -> AsyncIterator[Home]:
    yield Home(read_options(setting, House), [tool.name for tool in setting.tools])
