"""The facts that the log holds. Everything else is derived from these."""

from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

VERSION = 1
"""Stamped on each event, so that a later release can upgrade old ones as it reads them."""

Answer: TypeAlias = JsonValue
"""An output or expected value. None always means that there is no answer."""


Route: TypeAlias = Literal["remembered", "voted", "brief", "full"]
"""How an answer came about: from this very input's memory, from the neighbours alone, from the
model with a brief prompt, or from the model with its memories."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Reply(Record):
    """The result is owed to MQTT, and to this response topic too if there is one."""

    topic: str | None = None
    correlation: str | None = None  # hex


class Asked(Record):
    kind: Literal["task"] = "task"
    agent: str
    id: str
    input: str
    subject: str | None = None
    reply: Reply | None = None


class Imported(Record):
    """An example: a task that arrives with its answer, and is never run."""

    kind: Literal["example"] = "example"
    agent: str
    id: str
    input: str
    expected: Answer
    subject: str | None = None


class Answered(Record):
    kind: Literal["episode"] = "episode"
    agent: str
    id: str
    output: Answer
    confidence: float
    base: str | None = None  # SHA-256 of the GGUF in service
    adapter: str | None = None
    route: Route = "full"
    offered: tuple[str, ...] = ()  # memories that voted
    picked: tuple[str, ...] = ()  # memories that were shown to the model, or returned as they are
    prompt_tokens: int = 0
    output_tokens: int = 0
    error: str | None = None


class Graded(Record):
    kind: Literal["feedback"] = "feedback"
    agent: str
    id: str
    reward: float | None = None
    expected: Answer = None
    comment: str | None = None


class Delivered(Record):
    kind: Literal["delivery"] = "delivery"
    agent: str
    id: str


class CycleRan(Record):
    """Training ended, or found nothing to do. An interrupted cycle leaves none, so it stays due."""

    kind: Literal["cycle"] = "cycle"
    agent: str
    saw: int  # the last event before it began
    error: str | None = None


class Trained(Record):
    kind: Literal["adapter"] = "adapter"
    agent: str
    adapter: str
    sha256: str
    base: str  # SHA-256 of the GGUF that it was trained for
    parent: str | None
    tasks: tuple[str, ...]
    saw: int  # the last event before its job was drawn up
    held_out_below: float
    report: dict[str, JsonValue] = {}


class Judged(Record):
    """The gate's verdict. Promotion puts the adapter in service; refusal takes it out."""

    kind: Literal["verdict"] = "verdict"
    agent: str
    adapter: str
    promoted: bool
    provisional: bool = False
    held_out: int
    tested: int
    fixed: int
    broke: int
    reason: str


class Calibrated(Record):
    """From what score each shortcut lost nothing on held-out tasks. None means from no score."""

    kind: Literal["calibration"] = "calibration"
    agent: str
    setup: str  # a digest of the models and the prompt that it was measured with
    adapter: str | None
    saw: int  # it says nothing about memories since this event
    held_out_below: float = 0.0  # memories with a lower draw are not in the adapter
    agreement: float | None = None  # of the neighbours, for the model not to run
    confidence: float | None = None  # in the answer to a brief prompt, for it to stand


class RolledBack(Record):
    kind: Literal["rollback"] = "rollback"
    agent: str
    adapter: str


Event: TypeAlias = (
    Asked
    | Imported
    | Answered
    | Graded
    | Delivered
    | CycleRan
    | Trained
    | Judged
    | Calibrated
    | RolledBack
)

_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


def parse(body: str) -> Event:
    return _EVENT.validate_json(body)
