"""Turns effects on entities into Home Assistant's calls, also those that need a live state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from pydantic import JsonValue

from habitd.daemon.home.actions import LIGHT, SPEED, TEMPERATURE, TOGGLE, Effect, whole
from habitd.daemon.home.house import ITEMS, LIVE, OFF, ON, Entity, House
from habitd.store.records import Call

READ = Effect(LIVE)
DIMMEST = 5  # percent, to which "darker" goes
FROM_OFF = 50  # the percent that a light which is off counts as

_FOR_GROUPS = (ON, OFF, LIGHT, SPEED)  # the others take one entity
_LIVE_VALUE = {LIGHT: "brightness_pct", SPEED: "percentage", TEMPERATURE: "temperature"}
_AT_WINDOWS: list[JsonValue] = ["blind", "curtain", "shade", "shutter"]


@dataclass(frozen=True)
class Order:
    """With no entities, Home Assistant picks: the player that is playing, say."""

    effect: Effect
    entities: tuple[Entity, ...] = ()
    floors: tuple[str, ...] = ()  # the names to try for the floor whose entities are meant
    asked: frozenset[str] = frozenset()  # the tags of a question's words

    def calls(self, house: House) -> list[Call | None]:
        """Its first calls. One that the request has no tool for is None."""
        intent, values = self.effect.intent, self.effect.values
        if intent == LIVE or self.effect.needs_state:
            return [*self._readings(house)]
        if not self.entities:
            return [house.call(intent, **values)]
        if self.floors:
            return [*self.on_floor(self.floors[0], house)]
        return [
            Call(tool=target["tool"], arguments={})
            if "tool" in target
            else house.call(intent, **target, **values)
            for target in _targets(self.entities, house, grouped=intent in _FOR_GROUPS)
        ]

    def on_floor(self, floor: str, house: House) -> Iterator[Call | None]:
        for domain in dict.fromkeys(one.domain for one in self.entities):
            more = {"device_class": _AT_WINDOWS} if domain == "cover" else {}
            values = {**self.effect.values, **more}
            yield house.call(self.effect.intent, floor=floor, domain=[domain], **values)

    def given(self, rows: Sequence[Mapping[str, Any]]) -> list["Order"]:
        """The orders that a relative one amounts to, with the entities' live states."""
        live = {Entity.of(row): row for row in rows if row.get("state") != "unavailable"}
        known = [one for one in self.entities if one in live]
        running = [one for one in known if live[one].get("state") not in ("off", "closed")]
        if self.effect.intent == TOGGLE:
            return [Order(Effect(OFF if running else ON), (*known,))] if known else []
        effects = ((one, self._after_step(live[one])) for one in running or known)
        return [Order(effect, (one,)) for one, effect in effects if effect]

    def _after_step(self, row: Mapping[str, Any]) -> Effect | None:
        intent, [argument], step = self.effect.intent, self.effect.values, self.effect.step or 0
        attributes = row.get("attributes")
        now = attributes.get(_LIVE_VALUE.get(intent)) if isinstance(attributes, dict) else None
        if row.get("state") == "off" and intent != TEMPERATURE:
            now = FROM_OFF if intent == LIGHT else 0
        try:
            new = whole(float(str(now)) + step)
        except (ValueError, OverflowError):
            return None
        new = new if intent == TEMPERATURE else min(max(round(new), DIMMEST), 100)
        return replace(self.effect, values={argument: new}, step=None)

    def _readings(self, house: House) -> Iterator[Call | None]:
        for domain, alike in groupby(sorted(self.entities, key=_domain), _domain):
            first, *others = alike
            if domain == "todo":
                yield from (house.call(ITEMS, todo_list=one.name) for one in (first, *others))
            elif not others:
                yield house.call(LIVE, name=first.name, domain=domain)
            else:
                shared = all(one.area == first.area for one in others)
                yield house.call(LIVE, area=first.area if shared else None, domain=domain)


def _targets(
    entities: Sequence[Entity], house: House, *, grouped: bool
) -> Iterator[dict[str, Any]]:
    """The fewest arguments that address these entities. An area always comes with a domain."""
    for domain, alike in groupby(sorted(entities, key=_domain), _domain):
        wanted, every = [*alike], [one for one in house.entities if one.domain == domain]
        everywhere = {*wanted} == {*every} and len({one.area for one in wanted}) > 1
        if grouped and domain == "light" and everywhere:
            yield {"domain": [domain]}
            continue
        for area in dict.fromkeys(one.area for one in wanted):
            inside = [one for one in wanted if one.area == area]
            if (
                grouped
                and area
                and inside[1:]
                and sum(e.area == area for e in every) == len(inside)
            ):
                yield {"area": area, "domain": [domain]}
                continue
            for one in inside:
                twins = sum(one.name in other.names for other in every) > 1
                named = {"name": one.name, "area": area if twins else None, "domain": [domain]}
                yield {"tool": one.tool} if one.tool else named


def _domain(entity: Entity) -> str:
    return entity.domain
