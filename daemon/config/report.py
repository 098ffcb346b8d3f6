"""What training reports. The log stores it with the adapter, and `--json` shows it."""

from typing import Any

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from habitd.store.events import Trained, Update
from habitd.store.records import Record


class Report(BaseModel):
    """Serialises only the fields that were given, including those of another version."""

    model_config = ConfigDict(frozen=True, extra="allow")

    @model_serializer(mode="wrap")
    def _only_given(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}


class MentorReport(Report):
    asked: int
    failed: int
    problem: str | None  # the last
    answered: int = 0  # requests that it took on, and so may charge for
    prompt_tokens: int = 0
    output_tokens: int = 0


class AbilityReport(Report):
    cases: int
    student: float | None  # mean probability of the right output, without hindsight
    teacher: float | None  # and with it
    skipped: str | None  # why it was not distilled
    steps: int


class OpenTasksReport(Report):
    """Distillation on tasks that have no verified answer."""

    comments: int = 0  # these three count the tasks that the teacher answered, by their source
    rewards: int = 0
    unanswered: int = 0
    sampled: int = 0  # the student's own answers
    distilled: int = 0  # those that were not the teacher's, and which it scored
    steps: int = 0
    passes: float = 0
    ended: str


class GrpoReport(Report):
    groups: int
    rollouts: int
    solved: int
    updates: int
    contrasted: int
    stopped: str | None  # why it ended early
    mentor: MentorReport | None = None


class RetrieverReport(Report):
    """The encoder's outcome under the names of 0.1.0, whose tuned retriever it replaces."""

    minutes: float = 0
    kept: bool = False
    reason: str = ""


class EncoderReport(Record):
    reason: str
    id: str | None = None  # None if none was trained
    promoted: bool = False
    minutes: float = 0  # of training
    tested: int = 0
    threshold: float | None = None


class UpdateReport(Update):
    adopted: bool


class RoundsReport(Report):
    """What rounds of knowledge evolution proposed and adopted."""

    rounds: int
    candidates: int
    adopted: list[str]
    waiting: list[str]
    updates: list[UpdateReport]
    mentor: MentorReport | None = None


class CoevolutionReport(RoundsReport):
    stages: int
    informed: int  # stages whose knowledge beat having none
    restarts: int
    stopped: str | None


class PartReport(Report):
    ran: bool
    detail: str  # what it did, or why it was skipped


class TrainingReport(Report):
    """An erasure empties a report, so each field has a default."""

    device: str | None = None
    fallback: str | None = None  # why that is the CPU, on a machine with a GPU
    minutes: float = 0
    fresh: int = 0  # examples that the parent adapter had not been trained on
    passes: float = 0  # over those
    ended: str | None = None  # why the training stopped
    abilities: dict[str, AbilityReport] = {}
    open_tasks: OpenTasksReport | None = None
    reinforcement: GrpoReport | None = None
    retriever: RetrieverReport | None = None
    knowledge: CoevolutionReport | None = None
    parts: dict[str, PartReport] = {}
    job: str | None = None  # the id of the exported job, if it was trained elsewhere

    @classmethod
    def of(cls, trained: Trained) -> "TrainingReport":
        return cls.model_validate(trained.report)


class Estimate(Report):
    device: str
    parameters: int
    gigabytes: float
    pass_minutes: float  # to train each new example once
    minutes: float
    measured: bool  # whether the time is from this agent's last cycle
