"""What the command line can ask of the core. Each request names the type of its reply.

Every command imports this module, so it must not import the core.
"""

from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import ConfigDict, Field, PositiveFloat, TypeAdapter, with_config
from typing_extensions import TypedDict

from habitd.daemon.agent.payloads import (
    Arm,
    Dataset,
    EditAction,
    MemoryDetail,
    MemoryEntry,
    NoteLevel,
    NoteReport,
    Payload,
    Preview,
    Score,
    Trace,
)
from habitd.daemon.config.job import Progress
from habitd.daemon.config.report import Estimate
from habitd.daemon.learning.results import JobState

R = TypeVar("R")

_keeps_other_keys = with_config(ConfigDict(extra="allow"))  # at any depth, for `--json`


class Request(Payload, Generic[R]):
    model_config = ConfigDict(defer_build=True)  # a command uses only a few

    @classmethod
    def path(cls) -> str:
        return f"/control/{cls.__name__.lower()}"

    @classmethod
    def read_reply(cls, value: object) -> R:
        reply: R = _reply_adapter(cls).validate_python(value)
        return reply


@cache
def _reply_adapter(kind: Any) -> TypeAdapter[Any]:
    [reply] = kind.__base__.__pydantic_generic_metadata__["args"]
    return TypeAdapter(reply)


class AgentRequest(Request[R], Generic[R]):
    agent: str


# The daemon and its data folder


@_keeps_other_keys
class StatusReply(TypedDict):
    data_dir: str
    model: str
    events: int
    problems: list[str]
    agents: dict[str, dict[str, Any]]  # as in `GET /v1/status`


class Status(Request[StatusReply]): ...


@_keeps_other_keys
class Rebuilt(TypedDict):
    events: int
    interactions: int


class Rebuild(Request[Rebuilt]): ...


class ErasureScope(TypedDict):
    tasks: list[str]
    observations: int
    invented: int
    memories: int
    rules: dict[str, str]
    answers: list[str]
    adapters: list[str]
    jobs: list[str]
    events: int
    retrain: bool


@_keeps_other_keys
class ErasurePlan(TypedDict):
    erased: bool
    agents: dict[str, ErasureScope]


class Forget(Request[ErasurePlan]):
    agent: str | None = None
    subjects: list[str] | None = None
    id: str | None = None
    memory: str | None = None
    keep: list[str] = Field(default_factory=list)
    confirm: bool = False


class ForgetExpired(Request[ErasurePlan]):
    confirm: bool = False


class ForgetUnused(AgentRequest[ErasurePlan]):
    """Erases what was taught and cannot be used under this config."""

    confirm: bool = False


class Renamed(TypedDict):
    tasks: int
    rolled_back: list[str]  # adapters


class RenameAgent(Request[Renamed]):
    old: str
    new: str


class RenameLabel(AgentRequest[Renamed]):
    old: str
    new: str


class GetErasure(Request[Progress | None]):
    """The progress of the erasure that is under way."""


class Review(Request[None]):
    """Waits until the feedback so far has been reflected on."""


# Examples and knowledge. Rows and notes are untyped, so that a bad one is rejected by itself.


class GetOutputFormat(AgentRequest[str]): ...


class CoversLanguage(Request[bool]):
    """Replies False if the embedder should give way to the multilingual one for these texts."""

    texts: list[str]


class ImportCounts(TypedDict):
    imported: int
    duplicates: int
    errors: dict[int, str]  # by index in the request


class ImportExamples(AgentRequest[ImportCounts]):
    rows: list[Any]
    dry_run: bool = False


class CheckExample(AgentRequest[None]):
    row: Any


class Learn(AgentRequest[bool]):
    """Answers a row, gives feedback and reviews it. Replies whether the answer was right."""

    row: Any
    reveal: bool


class Evaluate(AgentRequest[list[Score]]):
    rows: list[Any]
    arm: Arm


class ListHeldOut(AgentRequest[list[str]]):
    """Replies with the ids of the held-out memories."""


class EvaluateHeldOut(AgentRequest[list[Score]]):
    memories: list[str]
    arm: Arm


class ExportDataset(AgentRequest[Dataset]): ...


class ExportNotes(AgentRequest[list[dict[str, Any]]]): ...


class ImportNotes(AgentRequest[ImportCounts]):
    notes: list[Any]
    dry_run: bool = False


@_keeps_other_keys
class KnowledgeVersion(TypedDict):
    version: int
    cause: str
    adapter: str | None
    adopted: list[str] | None
    archived: list[str] | None


class ListVersions(AgentRequest[list[KnowledgeVersion]]): ...


# Memory


class ListMemories(AgentRequest[list[MemoryEntry]]):
    level: str | None = None
    search: str | None = None
    everything: bool = False
    invented: bool = False
    limit: int | None = None


class ShowMemory(AgentRequest[MemoryDetail]):
    id: str


class AddNote(AgentRequest[MemoryDetail]):
    text: str
    level: NoteLevel = "tip"
    pin: bool = False


class RewriteNote(AgentRequest[MemoryDetail]):
    id: str
    text: str


class TryNote(AgentRequest[NoteReport]):
    """Tries a logged note on history, or else a text as it would be added."""

    id: str | None = None
    text: str = ""
    level: NoteLevel = "tip"
    wait: float = 0  # seconds, for a logged one


class EditMemory(AgentRequest[MemoryDetail]):
    id: str
    action: EditAction


class Maintained(TypedDict):
    replayed: int
    looked_up: int
    merged: int
    retired: int


class Maintain(AgentRequest[Maintained]):
    replays: int


class ResolveTask(AgentRequest[str]):
    """Replies with the id itself; for `last`, unless a task has that id, with the latest one's."""

    id: str


class PreviewRows(AgentRequest[Preview | None]):
    """The first rows of a task's query, or of its correction. None without a database."""

    id: str
    corrected: bool = False


class Why(AgentRequest[Trace]):
    id: str


# Jobs. These requests only start one, and `GetJob` follows it.


class Train(AgentRequest[None]):
    minutes: PositiveFloat | None = None
    quick: bool = False


class QuickStart(AgentRequest[None]):
    """Trains what is quick, and cross-validates it."""


class Practise(AgentRequest[None]):
    minutes: PositiveFloat | None = None
    train: bool = True


class Evolve(AgentRequest[None]):
    minutes: PositiveFloat | None = None


class Calibrate(AgentRequest[None]): ...


class Gate(AgentRequest[None]): ...


class ExportJob(AgentRequest[None]):
    folder: str  # its name within the agent's transit folder
    minutes: PositiveFloat | None = None


class ImportJob(AgentRequest[None]):
    folder: str


class GetJob(AgentRequest[JobState | None]):
    """The agent's latest job since the daemon started."""


class EstimateTraining(AgentRequest[Estimate]):
    minutes: PositiveFloat | None = None


# Adapters


class AdapterEntry(TypedDict):
    adapter: str
    state: str
    serving: bool
    created: float
    parent: str | None
    tasks: int
    training: dict[str, Any]
    shadows: bool  # it is refused for now, and later feedback goes on testing it
    provisional: bool | None  # this and the rest are None until the gate has run
    fixed: int | None
    broke: int | None
    reason: str | None


class ListAdapters(AgentRequest[list[AdapterEntry]]):
    encoders: bool = False


class ServedAdapter(TypedDict):
    adapter: str
    folder: str
    system: str  # the prompt that it was trained with


class GetServedAdapter(AgentRequest[ServedAdapter]): ...


class RolledBack(TypedDict):
    rolled_back: str
    adapter: str | None  # now in service


class RollBack(AgentRequest[RolledBack]): ...
