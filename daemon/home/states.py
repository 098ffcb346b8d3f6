"""Puts live states into words."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from habitd.daemon.home.actions import whole
from habitd.daemon.home.house import Entity, table
from habitd.daemon.home.vocabulary import Vocabulary

MOST_NAMES = 8  # that are spoken in one list

_OPENINGS = ("door", "garage_door", "window", "opening")
_BINARY = {
    **dict.fromkeys(_OPENINGS, ("open", "closed")),
    **dict.fromkeys(("motion", "occupancy", "presence", "smoke", "gas"), ("detected", "clear")),
    "lock": ("unlocked", "locked"),
    "moisture": ("wet", "dry"),
}
_ASKED_STATES = {
    "on": ("on", "playing", "paused", "idle", "heat", "cool", "auto"),
    "off": ("off",),
    "open": ("open", "unlocked", "opening"),
    "close": ("closed", "locked"),
    "lock": ("locked",),
    "unlock": ("unlocked",),
    "title": ("playing", "on"),
}
_PERCENT = {"brightness_pct": "brightness", "percentage": "speed", "current_position": "position"}


def spoken(rows: Sequence[Mapping[str, Any]], asked: Collection[str], language: Vocabulary) -> str:
    """Of many entities, those in the state that was asked about, if any is."""
    wanted = {state for tag in asked for state in _ASKED_STATES.get(tag, ())}
    if rows[2:] and (matching := [row for row in rows if _state(row) in wanted]):
        others = [row for row in rows if row not in matching]
        rows = others if "all_of" in asked and others else matching
    elif rows[MOST_NAMES:] and len({*map(_state, rows)}) == 1:
        return language.say("all_are", state=_translated(_state(rows[0]), language))
    sentences, alike = list[str](), defaultdict[str, list[str]](list)
    for row in rows:
        name = Entity.of(row).name
        if row.get("domain") == "climate" and (sentence := _climate(row, asked, language)):
            sentences.append(sentence)
        else:
            alike[_description(row, asked, language)].append(name)
    sentences += [
        language.say("are" if names[1:] else "is", names=few(names, language), state=state)
        for state, names in alike.items()
    ]
    return " ".join(sentences[:MOST_NAMES])


def few(names: Sequence[str], language: Vocabulary, joint: str = "and") -> str:
    rest = [language.say("more", count=len(names) - MOST_NAMES)] if names[MOST_NAMES:] else []
    return language.listed([*names[:MOST_NAMES], *rest], joint)


def number(value: object, language: Vocabulary) -> str:
    try:
        return str(whole(float(str(value)))).replace(".", language.say("decimal"))
    except (ValueError, OverflowError):
        return str(value)


def _state(row: Mapping[str, Any]) -> str:
    state, kind = str(row.get("state")), str(table(row.get("attributes")).get("device_class"))
    if row.get("domain") == "binary_sensor" and kind in _BINARY and state in ("on", "off"):
        return _BINARY[kind][state == "off"]
    return state


def _translated(state: str, language: Vocabulary) -> str:
    return str(language.table["states"].get(state, state.replace("_", " ")))


def _description(row: Mapping[str, Any], asked: Collection[str], language: Vocabulary) -> str:
    given = {k: v for k, v in table(row.get("attributes")).items() if v not in ("", "null")}
    state = _translated(raw := _state(row), language)
    if raw in ("unavailable", "unknown", "off"):
        return state
    if unit := given.get("unit_of_measurement"):
        return f"{number(state, language)} {unit}"
    if "temperature" in given and row.get("domain") == "weather":
        degrees = number(given["temperature"], language)
        return f"{state}, {degrees} {given.get('temperature_unit', '')}".strip()
    if "volume" in asked and "volume_level" in given:
        level = number(f"{given['volume_level']}e2", language)
        return language.say("volume", state=state, value=level)
    if raw == "playing" and "media_title" in given:
        return language.say("title", state=state, value=given["media_title"])
    for attribute, tag in _PERCENT.items():
        if attribute in given and (tag in asked or given[attribute] not in ("0", "100")):
            return language.say("percent", state=state, value=given[attribute])
    return state


def _climate(row: Mapping[str, Any], asked: Collection[str], language: Vocabulary) -> str | None:
    given, name = table(row.get("attributes")), Entity.of(row).name
    now, target = (
        f"{number(given[key], language)} {given.get('temperature_unit', '°')}"
        if given.get(key) not in (None, "", "null")
        else None
        for key in ("current_temperature", "temperature")
    )
    if {*asked} & {"on", "off", "start"} or not now:
        return None
    if row.get("state") == "off" and "temperature" not in asked:
        return None
    if not target or row.get("state") == "off":
        return language.say("measured", names=name, value=now)
    if "target" in asked:
        return language.say("target", names=name, value=target)
    return language.say("measured_and_target", names=name, value=now, target=target)
