"""The protocol of an environment: a plug-in in which an agent practises."""

from collections.abc import Set
from typing import Protocol

from pydantic import Field

from habitd.store.records import Call, Record, ToolSpec

GROUP = "habitd.environments"
"""Each entry point takes a Setting, and gives an async context manager around an Environment."""

WON = "won"
"""The fact that a world's own quest is done."""


class Profile(Record):
    text: str
    tools: tuple[ToolSpec, ...] = Field(min_length=1)
    worlds: dict[str, str | None] = Field({"main": None}, min_length=1)
    """The places to start from, each with its own quest if it has one."""
    reports: bool = True
    """Whether a task's answer is its last result. Otherwise it is "Done.", which trains faster."""


class Option(Record):
    """A call that is possible now, and how a person might ask for it."""

    call: Call
    wording: str = ""


class Observation(Record):
    text: str = ""
    failed: bool = False
    done: bool = False  # no further step is possible
    options: tuple[Option, ...] | None = None  # None leaves the explorer to the tools' schemas


class Environment(Protocol):
    """An environment touches nothing real, and equal calls after a reset give equal facts."""

    async def describe(self) -> Profile: ...

    async def reset(self, world: str) -> Observation: ...

    async def step(self, call: Call) -> Observation:
        """A call that cannot be made is a failed observation, not an exception."""

    async def check(self) -> Set[str]:
        """The facts that hold now. A task's goal is those that its solution brings about."""
