"""Type annotations that tell erasure and redaction which fields of an event hold users' text.

An erasure deletes whole payloads. Traced fields supply the words by which it finds other events
that repeat erased text. Every string or JSON field needs a mark, and the outermost mark counts.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, TypeAlias, get_args, get_origin

from pydantic import BaseModel, JsonValue


class Mark(Enum):
    TRACED = auto()  # may hold a user's words
    NAME = auto()  # an identifier, address or digest
    CONFIG = auto()  # a schema of tools or outputs
    DERIVED = auto()  # made from traced fields, so lineage finds it
    REPORT = auto()  # habitd's own figures and wording
    UNTRACED = auto()  # a user's words that are erased only with their own event


@dataclass(frozen=True)
class Without:
    """Marks a nested record of which one field is not traced in this place."""

    field: str


UserText: TypeAlias = Annotated[str, Mark.TRACED]
Name: TypeAlias = Annotated[str, Mark.NAME]
Derived: TypeAlias = Annotated[str, Mark.DERIVED]


def traced(record: BaseModel) -> JsonValue:
    """The record as JSON, with only its traced fields."""
    return record.model_dump(mode="json", include=_include(type(record)))


@cache
def users_fields(kind: type[BaseModel]) -> frozenset[str]:
    """The fields that are marked as a user's words, traced or not, or as derived from them."""

    def is_marked(hint: Any) -> bool:
        if marks := [arg for arg in get_args(hint) if isinstance(arg, Mark)]:
            return marks[-1] in (Mark.TRACED, Mark.UNTRACED, Mark.DERIVED)
        return any(map(is_marked, get_args(hint)))

    return frozenset(k for k, f in kind.model_fields.items() if is_marked(f.rebuild_annotation()))


@cache
def _include(hint: Any) -> Any:
    """The traced parts of a type as pydantic's `include`: all (True), some (a dict) or none."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        for mark in reversed(args[1:]):
            if isinstance(mark, Without):
                return {k: part for k, part in _include(args[0]).items() if k != mark.field}
            if isinstance(mark, Mark):
                return mark is Mark.TRACED
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        fields = {name: _include(f.rebuild_annotation()) for name, f in hint.model_fields.items()}
        return {name: part for name, part in fields.items() if part}
    part = next(filter(None, map(_include, args)), False)
    return {"__all__": part} if part and origin in (tuple, list, dict) else part
