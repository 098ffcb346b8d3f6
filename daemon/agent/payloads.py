"""What MQTT, HTTP and the command line may send, its checks, and the shapes of replies."""

import json
from typing import Annotated, Any, Literal, NotRequired, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)
from typing_extensions import TypedDict

from habitd.daemon.config.agent import MetricName
from habitd.daemon.fields import text_of
from habitd.daemon.outputs.json import MOST_DEPTH, too_deep
from habitd.store.errors import HabitError, TooLarge
from habitd.store.events import RouteName
from habitd.store.outputs import Output
from habitd.store.records import Record

MOST_BYTES = 256 * 1024
PATIENCE = 120  # the most seconds for which a note's trial is waited for
Arm = Literal["base", "neighbour", "memory", "adapter", "served"]
ARMS: tuple[Arm, ...] = get_args(Arm)
NoteLevel = Literal["tip", "skill"]
EditAction = Literal["pin", "unpin", "retire", "restore"]

_STRICT = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _digits(value: object) -> object:
    return str(value) if type(value) is int else value


def _fields_as_text(value: object) -> object:
    return text_of(value) if isinstance(value, dict) else value


NonBlank = Annotated[str, AfterValidator(_not_blank)]
Input = Annotated[NonBlank, BeforeValidator(_fields_as_text)]
Name = Annotated[str, Field(min_length=1, max_length=256), BeforeValidator(_digits)]


class Payload(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class TaskIn(Payload):
    id: Name | None = None
    input: Input
    subject: Name | None = None


class FeedbackIn(Payload):
    id: Name
    reward: float | None = Field(None, ge=0, le=1)
    expected: JsonValue = None
    comment: NonBlank | None = None
    wait: float = Field(4, ge=0, le=PATIENCE)  # seconds, for a comment's trial on history

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.reward is None and self.expected is None and self.comment is None:
            raise ValueError("feedback needs a reward, an expected answer or a comment")
        return self


class NoteIn(Payload):
    text: NonBlank


class IdIn(Payload):
    id: Name


class ForgetIn(Payload):
    subject: Name | None = None
    subjects: list[Name] | None = Field(None, min_length=1)
    id: Name | None = None
    memory: Name | None = None
    keep: list[Name] = Field(default_factory=list)  # rules that came of the erased tasks
    confirm: bool = False

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if [self.subject, self.subjects, self.id, self.memory].count(None) != 3:
            raise ValueError(
                "name just one of a subject, a list of subjects, a task's id and a memory"
            )
        return self


class ExampleIn(Payload):
    """A row of a file, which may well have other columns."""

    model_config = ConfigDict(extra="ignore")

    input: Input
    expected: Output
    subject: Name | None = None


class Score(Record):
    """How one arm of an evaluation did on one example."""

    correct: bool
    metric: MetricName
    value: float  # of the metric, from 0 to 1
    output: Output | None
    ms: float | None  # only of a row that ran alone
    prompt_tokens: int
    output_tokens: int
    route: RouteName
    confidence: float
    score: float  # before calibration
    label: str | None = None  # of a label or tool_call agent: the label or tool that it chose
    expected_label: str | None = None


class MemoryContent(TypedDict):
    level: str
    author: str
    text: str
    answer: NotRequired[JsonValue]  # of a trajectory
    rule: NotRequired[str]  # of a tip that is applied, and not shown: its `rules` in words
    rules: NotRequired[list[JsonValue]]
    task: str | None
    state: str
    invented: str | None  # how, if the agent set itself the task
    adopted: bool


class MemoryEntry(MemoryContent):
    id: str
    pinned: bool
    into: str | None  # the memory that it was merged into
    reason: str | None
    value: float | None
    picked: int
    replays: int
    fixed: int
    broke: int


class TaskFeedback(TypedDict):
    id: str
    input: str
    reward: float | None
    expected: JsonValue
    comment: str | None
    invented: str | None


class MemoryDetail(MemoryEntry):
    sources: list[TaskFeedback]


class ChangedAnswer(TypedDict):
    id: str
    input: str
    before: JsonValue
    after: JsonValue
    verified: bool  # the change goes against an answer that the owner verified


class NoteReport(TypedDict):
    """What became of a new note, and what it changes in past answers."""

    id: str | None  # None in a dry run
    rule: str | None
    rest: str | None  # the sentences that are not part of the rule
    replaces: list[str]
    problem: str | None
    complete: bool  # the trial ended in time
    answers: int
    tried: int
    changed: int
    contradicted: int
    changes: list[ChangedAnswer]
    summary: str


class LeftOut(TypedDict):
    """Characters of a long text that the model was not shown."""

    of: str  # "input", or a memory's id
    start: int
    end: int


class NotApplied(TypedDict):
    """A verified answer to the task's own input, which its request or config did not admit."""

    memory: str
    reason: str


class Trace(TaskFeedback):
    """What lay behind an answer. Until there is one, `output` to `adapter` are None."""

    output: JsonValue
    confidence: float | None
    unsure: bool | None
    out_of_scope: bool | None
    route: str | None
    fallback: bool | None
    error: str | None
    adapter: dict[str, JsonValue] | None
    encoder: dict[str, JsonValue] | None  # that was in service
    steps: list[dict[str, JsonValue]]
    rounds: list[dict[str, JsonValue]]
    memories: list[MemoryDetail]
    passed_over: list[str]
    left_out: list[LeftOut]
    not_applied: list[NotApplied]


class VerifiedAnswer(TypedDict):
    input: str
    expected: JsonValue
    subject: str | None
    rejected: list[JsonValue]  # wrong answers that were served


class Dataset(TypedDict):
    system: str
    output: str  # the agent's output format
    tools: list[dict[str, JsonValue]]
    answers: list[VerifiedAnswer]


P = TypeVar("P", bound=Payload)


def decode_payload(raw: bytes, most: int = MOST_BYTES) -> str:
    if len(raw) > most:
        raise TooLarge(f"the payload is larger than the limit of {most} bytes")
    try:
        return raw.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise HabitError(f"the payload is not UTF-8 (byte {error.start})") from None


def json_of(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise HabitError(f"broken JSON at character {error.pos + 1}: {error.msg}") from None
    except ValueError as error:  # a number with thousands of digits
        raise HabitError(f"broken JSON: {error}") from None
    except RecursionError:
        raise TooLarge(f"JSON is nested deeper than the limit of {MOST_DEPTH}") from None


def task_of(text: str) -> Any:
    """Reads a task as a JSON object if it opens with a brace, and else as plain text."""
    return json_of(text) if text.lstrip().startswith("{") else {"input": text}


def parse(kind: type[P], value: Any) -> P:
    """Validates a payload, and checks that the log can store it."""
    if isinstance(value, dict):
        _check_storable(value)
    return validate(kind, value)


def validate(kind: type[P], value: Any) -> P:
    if not isinstance(value, dict):
        raise HabitError(f"expected a JSON object with {', '.join(kind.model_fields)}")
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise HabitError("; ".join(_explain(kind, fault) for fault in error.errors()[:3])) from None


def _check_storable(value: dict[str, Any]) -> None:
    if too_deep(value):
        raise TooLarge(f"JSON is nested deeper than the limit of {MOST_DEPTH}")
    try:
        size = len(_STRICT.encode(value).encode())
    except UnicodeEncodeError:
        raise HabitError("the text is not valid Unicode: it has half of a surrogate pair") from None
    except ValueError:
        raise HabitError("NaN and Infinity are not JSON numbers") from None
    if size > MOST_BYTES:
        raise TooLarge(f"the payload is larger than the limit of {MOST_BYTES} bytes")


def _explain(kind: type[Payload], fault: Any) -> str:
    place = fault["loc"][:3] if fault["loc"][:1] == ("messages",) else fault["loc"][:1]
    field = ".".join(map(str, place))[:80]
    if fault["type"] == "extra_forbidden":
        return f"unknown field `{field}`; the fields are {', '.join(kind.model_fields)}"
    if fault["type"] == "missing":
        return f"`{field}` is missing"
    if field == "reward":
        return f"`reward` must be a number from 0 to 1, not {str(fault['input'])[:80]}"
    message: str = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"`{field}` {message}" if field else message


Cell = str | int | float | None


class Preview(TypedDict):
    columns: list[str]
    rows: list[list[Cell]]
    more: bool
    error: str | None
