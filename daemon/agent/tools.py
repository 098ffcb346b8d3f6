"""What an agent needs from its tools."""

from collections.abc import Sequence
from typing import Protocol

from pydantic import Field, JsonValue

from habitd.store.errors import HabitError
from habitd.store.events import Call, Record

CALL = "CALL "  # what the model opens a call with
HOW_TO_CALL = f"To use a tool, write {CALL}and then its name and arguments."
SQLITE = "sqlite"  # the built-in toolbox
QUERY = "query"  # its one tool
NO_ROWS = "no rows"


class Refused(HabitError):
    """A call that certainly had no effect, or whose tool said that it failed."""


class ToolSpec(Record):
    name: str
    description: str = ""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)  # a JSON Schema
    safe: bool = False  # it has no side effects


class Toolbox(Protocol):
    @property
    def tools(self) -> Sequence[ToolSpec]: ...

    async def call(self, call: Call) -> str:
        """After any error but Refused, it is unknown whether the call took effect."""
