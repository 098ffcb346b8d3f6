"""Home Assistant's own sentence templates: for timers and the like, and for other languages."""

import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import home_assistant_intents
from hassil import Intents, SlotList, TextSlotList, recognize_best
from hassil.expression import (
    Alternative,
    Expression,
    Group,
    ListReference,
    RuleReference,
    TextChunk,
)
from jinja2 import TemplateError
from jinja2.sandbox import SandboxedEnvironment

from habitd.daemon.home.actions import Effect, whole
from habitd.daemon.home.house import CLOCK, Entity, House
from habitd.daemon.home.meaning import Meaning, Problem
from habitd.daemon.home.orders import READ, Order
from habitd.store.records import Call

_CLOCK = {"HassGetCurrentTime": "time", "HassGetCurrentDate": "date"}
_READS = {"HassGetState": None, "HassClimateGetTemperature": "climate", "HassGetWeather": "weather"}
_FOR_THE_SATELLITE = ("Timer", "Broadcast", "CleanArea")  # their `name` and `area` are no targets


def languages() -> list[str]:
    return home_assistant_intents.get_languages()


def recognised(text: str, language: str, house: House) -> Meaning | None:
    """None if no template has the sentence."""
    here = {"area": {"value": house.here, "text": house.here}} if house.here else None
    found = recognize_best(
        text,
        _intents(language),
        slot_lists=_slot_lists(house.entities),
        intent_context=here,
        language=language,
        best_slot_name="name",
    )
    if not found or (intent := found.intent.name) in ("HassRespond", "HassNevermind"):
        return None
    slots = {
        name: whole(one.value) if isinstance(one.value, float) else one.value
        for name, one in found.entities.items()
    }
    if intent in _CLOCK:
        return Meaning((Order(Effect(CLOCK), asked=frozenset({_CLOCK[intent]})),))
    if intent not in _READS and not house.tool_for(intent):
        return Meaning(problem=Problem("unsupported"))
    if any(kind in intent for kind in _FOR_THE_SATELLITE):
        return Meaning((Order(Effect(intent, slots)),))
    slots = {"domain": _READS.get(intent)} | slots
    target = {key: value for key in ("name", "area", "domain") if (value := slots.pop(key, None))}
    entities = house.addressed(Call(tool=intent, arguments=target))
    if intent in _READS:
        return Meaning((Order(READ, entities),)) if entities else None
    said = _confirmation(language, intent, found.response, target | slots)
    if "name" in target and len(entities) != 1:
        return Meaning(problem=Problem("which", entities)) if entities else None
    if "name" in target:
        return Meaning((Order(Effect(intent, slots), entities),), literal=True, done=said)
    values = {k: [v] if k in ("domain", "device_class") else v for k, v in (target | slots).items()}
    return Meaning((Order(Effect(intent, values)),), done=said)


def apology(language: str) -> str:
    return str(_data(language)["responses"]["errors"]["no_intent"])


def wording(language: str, intent: str, entity: Entity, rng: random.Random) -> str | None:
    """A sentence that has this intent for the entity, drawn from the templates."""
    intents = _intents(language)

    def texts(part: Expression, rules: Mapping[str, Any]) -> Iterator[str | None]:
        if isinstance(part, TextChunk):
            yield part.original_text
        elif isinstance(part, RuleReference):
            yield from texts(rules[part.rule_name].expression, rules)
        elif isinstance(part, ListReference):
            yield entity.name if part.list_name == "name" else None
        elif isinstance(part, Group):
            for item in [rng.choice(part.items)] if isinstance(part, Alternative) else part.items:
                yield from texts(item, rules)

    fitting = [
        (sentence, {**intents.expansion_rules, **data.expansion_rules})
        for data in (intents.intents[intent].data if intent in intents.intents else ())
        if entity.domain in (data.requires_context or {}).get("domain", ())
        for sentence in data.sentences
    ]
    for sentence, rules in rng.sample(fitting, len(fitting)):
        drawn = [*texts(sentence.expression, rules)]
        if None not in drawn and entity.name in drawn:
            return " ".join("".join(map(str, drawn)).split())
    return None


@cache
def _data(language: str) -> dict[str, Any]:
    return home_assistant_intents.get_intents(language) or {}


@cache
def _intents(language: str) -> Intents:
    return Intents.from_dict(_data(language))


@lru_cache(maxsize=8)
def _slot_lists(entities: tuple[Entity, ...]) -> dict[str, SlotList]:
    names = [(name, one.name, {"domain": one.domain}) for one in entities for name in one.names]
    areas = {(name, one.areas[0]) for one in entities for name in one.areas}
    return {
        "name": TextSlotList.from_tuples(names, allow_template=False),
        "area": TextSlotList.from_tuples(sorted(areas), allow_template=False),
        "floor": TextSlotList.from_strings([]),
    }


def _confirmation(
    language: str, intent: str, response: str | None, slots: Mapping[str, Any]
) -> str | None:
    template = _data(language)["responses"]["intents"].get(intent, {}).get(response, "")
    with suppress(TemplateError, TypeError):
        return " ".join(SandboxedEnvironment().from_string(template).render(slots=slots).split())
    return None
