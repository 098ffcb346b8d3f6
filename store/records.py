"""The base class of stored records, and the records of tool use."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from habitd.store.marks import Mark, Name, UserText


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Call(Record):
    tool: Name
    arguments: Annotated[dict[str, JsonValue], Mark.TRACED]


class Step(Record):
    call: Call
    result: UserText | None = None  # None while the call runs, or if its outcome is unknown
    failed: bool = False
    acts: bool = False  # the call has side effects
    trial: bool = False  # the call runs a query that the model gave as its answer
    withheld: bool = False  # not run: the call has side effects, and the task was not live
    via: Name | None = None  # the learnt tool that made the call


class ToolSpec(Record):
    name: str
    description: str = ""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)  # a JSON Schema
    safe: bool = False  # it has no side effects
