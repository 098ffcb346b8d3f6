"""The house's entities and their values. Home Assistant's Python imports this too."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
LANGUAGES = ("en", "de")

Values = dict[str, Any]
States = dict[str, Values]  # by an entity's key

# A domain's values where everything is off, and what differs where everything is on.
OFF: dict[str, Values] = {
    "light": {"state": "off", "brightness": 100, "color": "white"},
    "switch": {"state": "off"},
    "fan": {"state": "off", "speed": 50},
    "cover": {"position": 0},
    "lock": {"state": "unlocked"},
    "climate": {"state": "heat", "temperature": 20},
    "media_player": {"state": "off", "volume": 40, "muted": False, "track": 2},
    "vacuum": {"state": "docked"},
    "sensor": {},
    "binary_sensor": {"state": "off"},
    "scene": {"runs": 0},
    "script": {"runs": 0},
    "todo": {"items": []},
}
ON: dict[str, Values] = {
    "light": {"state": "on"},
    "switch": {"state": "on"},
    "fan": {"state": "on"},
    "cover": {"position": 100},
    "lock": {"state": "locked"},
    "media_player": {"state": "playing"},
}
# A device with a `fault` raises it at every command, and notes that it was `tried`.
HEALTH: Values = {"available": True, "fault": "", "tried": False}


@dataclass(frozen=True)
class Entity:
    key: str
    domain: str
    en: list[str]
    de: list[str]
    area: str | None = None
    kind: str | None = None  # its device class, or `color` for a light that has one
    unit: str | None = None
    values: Values = field(default_factory=dict)

    def names(self, language: str) -> list[str]:
        return getattr(self, language)

    def at_rest(self, *, on: bool) -> Values:
        return HEALTH | OFF[self.domain] | (ON.get(self.domain, {}) if on else {}) | self.values

    def read(self, written: Any) -> Values:
        """The values that a sentence's short form stands for, such as "open" or a list of items."""
        if isinstance(written, dict):
            values = written
        elif isinstance(written, list):
            values = {"items": written}
        elif written == "unavailable":
            values = {"available": False}
        elif self.domain == "cover":
            values = {"position": {"open": 100, "closed": 0}[written]}
        else:
            window = {"open": "on", "closed": "off"} if self.domain == "binary_sensor" else {}
            values = {"state": window.get(written, written)}
        if unknown := {*values} - {*self.at_rest(on=False)}:
            raise ValueError(f"{self.key} has no {min(unknown)}")
        return {"state": "on"} | values if {"brightness", "color", "speed"} & {*values} else values


@cache
def plan() -> dict[str, Any]:
    return tomllib.loads((HERE / "house.toml").read_text("utf-8"))


@cache
def entities() -> dict[str, Entity]:
    return {
        key: Entity(key, domain, **table)
        for domain, tables in plan()["entities"].items()
        for key, table in tables.items()
    }


def at_rest(*, on: bool = False) -> States:
    return {key: entity.at_rest(on=on) for key, entity in entities().items()}
