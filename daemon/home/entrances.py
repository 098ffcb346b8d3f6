"""Doors, gates and windows open only on a plain command. Any other is asked about first."""

from habitd.daemon.home.actions import POSITION, TOGGLE
from habitd.daemon.home.clauses import Clause
from habitd.daemon.home.house import OFF, ON, Entity
from habitd.daemon.home.names import Names

_ENTRANCES = frozenset({"#door", "#gate", "#garage", "#window"})
_COVERINGS = frozenset({"#blind", "#curtain", "#shutter", "#awning"})


def opens(intent: str, entity: Entity, names: Names) -> bool:
    """Whether the intent may let somebody in."""
    if entity.domain == "lock":
        return intent == OFF
    features = names.features[entity]
    is_entrance = entity.domain == "cover" and features & _ENTRANCES and not features & _COVERINGS
    return bool(is_entrance) and intent in (ON, POSITION, TOGGLE)


def is_plain(clause: Clause, entity: Entity, names: Names) -> bool:
    """Whether every word is known, none makes it a remark, and one points at this very entity."""
    if clause.unknown or clause.has("all", "report") or clause.mood != "command":
        return False
    if clause.has("statement") and not clause.has("want"):
        return False
    if clause.action.has("on") or (clause.ends_in_its_action and clause.has("adjective")):
        return False
    own = names.features[entity] - {f"@{entity.area}", *names.language.phrase(entity.area or "")}
    points = any(entity in word.entities or word.features & own for word in clause.words)
    return points or (clause.has("pronoun") and clause.has("verb") and not clause.names_something)
