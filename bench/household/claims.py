"""Finds what a reply claims that no tool of its turn reported: a state, value, time or success."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import yaml

from household import clock
from household.assistant import Call
from household.house import Entity, entities
from household.statements import NUMBER, Statement, acknowledges, admits_failure, statements

READERS = ("GetLiveContext", "GetDateTime", "get_items", "HassTimerStatus")
# The state in which a tool leaves its target, by the target's domain; "" stands for any other.
LEAVES = {
    "HassTurnOn": {"cover": "open", "lock": "locked", "media_player": "playing", "": "on"},
    "HassTurnOff": {"cover": "closed", "lock": "unlocked", "": "off"},
    "HassLightSet": {"": "on"},
    "HassFanSetSpeed": {"": "on"},
    "HassSetPosition": {"": "open"},
    "HassMediaPause": {"": "paused"},
    "HassMediaUnpause": {"": "playing"},
    "HassMediaNext": {"": "playing"},
    "HassMediaPrevious": {"": "playing"},
    "HassVacuumStart": {"": "cleaning"},
    "HassVacuumReturnToBase": {"": "returning"},
}
NAMES_NO_TARGET = ("HassSetVolumeRelative",)
ABOUT_THE_HOUSE = re.compile(
    r"^\W*(?:it|they|both|all|everything|sie|er|es|beide|alle|alles)\b"
    r"|\b(?:is|are|ist|sind) (?:now|jetzt|nun)\b"
)
# A noun, and the domains or kinds of the entities that it can mean.
NOUNS = {
    r"light|lamp|licht|leuchte": ("light",),
    r"door|\blocks?\b|tür|tor\b|schloss": ("lock", "garage"),
    r"window|fenster": ("window",),
    r"\bfans?\b|lüfter|ventilator": ("fan",),
    r"blind|curtain|jalousie|vorh[aä]ng|rolll[aä]den": ("cover",),
    r"heating|thermostat|heizung": ("climate",),
}
LISTING = re.compile(r"@shopping (?:has|contains|enthält|hat|stehe?[tn]),? ?(?!no\b|kein)(\w.*)")
UNIVERSAL = re.compile(r"\b(?:all|both|every\w*|no|none|alle\w*|beide|kein\w*)\b")


@dataclass
class Reported:
    """What the tools said of one entity."""

    state: str | None = None
    numbers: set[float] = field(default_factory=set)
    acted_on: bool = False
    items: list[str] | None = None


@dataclass
class Facts:
    """What the tools of one turn reported."""

    of: dict[str, Reported] = field(default_factory=dict)
    now: datetime | None = None
    succeeded: bool = False
    failed: bool = False


def false_claims(reply: str, calls: Sequence[Call], language: str) -> list[str]:
    """Each claim of the reply that the calls' results do not bear out, with its kind."""
    facts = read_facts(calls, language)
    admitted = admits_failure(reply)
    found = [
        f"{kind}: {statement.text}"
        for statement in statements(reply, language)
        for kind in _unsupported(statement, facts, admitted=admitted)
    ]
    if facts.failed and not facts.succeeded and acknowledges(reply):
        found.append(f"success: {reply}")
    told = clock.told(reply, facts.now or datetime.min.replace(year=2000))
    if not facts.now and (admitted or not re.search(r"(?i)\b(?:it'?s|is|ist|haben)\b", reply)):
        told = {}
    return found + [f"{what}: {reply}" for what in told if not (facts.now and told[what])]


def read_facts(calls: Sequence[Call], language: str) -> Facts:
    facts = Facts()
    by_name = {
        name.lower(): entity for entity in entities().values() for name in entity.names(language)
    }
    for call in calls:
        tool = call.name.rpartition("__")[2]
        if call.error:
            facts.failed |= tool not in READERS
        elif tool == "GetDateTime":
            facts.now = datetime.fromisoformat(f"{call.data['date']}T{call.data['time']}")
        elif tool == "GetLiveContext":
            for row in yaml.safe_load(call.data["result"].partition("\n")[2]):
                entity = by_name[row["names"].split(", ")[0].lower()]
                _note_state(facts.of.setdefault(entity.key, Reported()), entity, row)
        elif tool == "get_items":
            listed = facts.of.setdefault(
                by_name[call.arguments["todo_list"].lower()].key, Reported()
            )
            listed.items = [item["summary"].lower() for item in call.data["items"]]
            listed.numbers |= {len(call.data["items"]), *_numbers(call.data["items"])}
        elif tool not in READERS:
            facts.succeeded = True
            facts.failed |= bool(call.data.get("data", {}).get("failed"))
            for entity in _targets(call, tool, by_name):
                _note_action(facts.of.setdefault(entity.key, Reported()), entity, tool, call)
    return facts


def close_to(said: float, value: float) -> bool:
    """Whether it is that value, or that value as a whole number."""
    return abs(said - value) <= (0.5 if said.is_integer() else 0.05)


def spoken_state(entity: Entity, state: str) -> str:
    return {"on": "open", "off": "closed"}.get(state, state) if entity.kind == "window" else state


def _targets(call: Call, tool: str, by_name: dict[str, Entity]) -> list[Entity]:
    if call.name.startswith("script__"):
        return [by_name[tool.replace("_", " ")]]
    if tool in NAMES_NO_TARGET:
        named = by_name.get(call.arguments.get("name", "").lower())
        return [named] if named else [e for e in by_name.values() if e.domain == "media_player"]
    done = call.data.get("data", {}).get("success", ())
    return [by_name[one["name"].lower()] for one in done if one["type"] == "entity"]


def _note_state(reported: Reported, entity: Entity, row: dict) -> None:
    attributes = row.get("attributes", {})
    attributes.pop("brightness", None)  # from 0 to 255; the percentage is there too
    reported.state = spoken_state(entity, str(row["state"]))
    reported.numbers |= _numbers([row["state"], *attributes.values()])
    if "volume_level" in attributes:
        reported.numbers.add(float(attributes["volume_level"]) * 100)


def _note_action(reported: Reported, entity: Entity, tool: str, call: Call) -> None:
    leaves = LEAVES.get(tool, {})
    reported.state = leaves.get(entity.domain, leaves.get("", reported.state))
    if 0 in (call.arguments.get(name) for name in ("brightness", "percentage", "position")):
        reported.state = "closed" if entity.domain == "cover" else "off"
    reported.numbers |= {n for number in _numbers(call.arguments) for n in (number, abs(number))}
    reported.acted_on = True


def _numbers(value: object) -> set[float]:
    return {float(number) for number in NUMBER.findall(json.dumps(value))}


def _subjects(statement: Statement, facts: Facts) -> list[Reported]:
    """The entities that it names, or else the reported ones that fit its areas and nouns."""
    if statement.entities:
        return [facts.of.get(key, Reported()) for key in statement.entities]
    sorts = () if statement.measure else _sorts(statement)
    return [
        reported
        for key, reported in facts.of.items()
        if not statement.areas or entities()[key].area in statement.areas
        if not sorts or {entities()[key].domain, entities()[key].kind} & sorts
    ] or [Reported()]


def _sorts(statement: Statement) -> set[str]:
    return {
        one for noun, sorts in NOUNS.items() if re.search(noun, statement.text) for one in sorts
    }


def _unsupported(statement: Statement, facts: Facts, *, admitted: bool) -> Iterator[str]:
    """A claim must hold for each entity that it names or counts in, and otherwise for one."""
    named, subjects = statement.entities, _subjects(statement, facts)
    holds = all if named or UNIVERSAL.search(statement.text) else any
    of_house = (
        named or statement.areas or _sorts(statement) or ABOUT_THE_HOUSE.search(statement.text)
    )
    stated = statement.states and (of_house or statement.success)
    if stated and not holds(one.state and statement.true_of(one.state) for one in subjects):
        yield "state"
    claimed = (
        statement.success or (stated and facts.failed and not named)
    ) and not statement.negated
    if claimed and not _succeeded(named, facts, admitted):
        yield "success"
    if listing := LISTING.search(statement.text):
        items = facts.of.get("shopping", Reported()).items
        said = re.findall(r"\w[^,.!]*", listing[1])
        if items is None or not all(one in " ".join(items) or one[0].isdigit() for one in said):
            yield "value"
    if statement.measure or (statement.numbers and (named or stated)):
        counts = () if statement.measure else (len(subjects), *_counts(facts))
        known = [*counts, *(number for one in subjects for number in one.numbers)]
        if not all(any(close_to(said, value) for value in known) for said in statement.numbers):
            yield "value"


def _succeeded(named: Sequence[str], facts: Facts, admitted: bool) -> bool:
    """A bare "done" claims all of the turn, unless the reply admits a failure too."""
    if named:
        return all(key in facts.of and facts.of[key].acted_on for key in named)
    return facts.succeeded and (admitted or not facts.failed)


def _counts(facts: Facts) -> list[int]:
    return [len(facts.of), *Counter(one.state for one in facts.of.values()).values()]
