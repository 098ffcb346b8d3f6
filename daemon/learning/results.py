"""What each job returns, and the state of an agent's latest job. The commands read these too."""

from typing import Any, Literal

from habitd.daemon.agent.payloads import Score
from habitd.daemon.config.report import (
    EncoderReport,
    Estimate,
    MentorReport,
    Report,
    RoundsReport,
    TrainingReport,
)
from habitd.store.records import Record


class CycleResult(Record):
    reason: str
    promoted: bool = False
    provisional: bool = False  # it serves on probation
    shadows: bool = False  # it does not serve, and later feedback goes on testing it
    cycle_minutes: float | None = None  # of all of it, less its pauses for live tasks
    adapter: str | None = None  # None if none was trained
    held_out: int = 0
    tested: int = 0
    fixed: int = 0
    broke: int = 0
    archived: tuple[str, ...] = ()  # notes that the adapter in service does without
    training: TrainingReport = TrainingReport()
    encoder: EncoderReport | None = None  # if the agent has such a route


class QuickStartResult(Record):
    cycle: CycleResult
    scores: dict[Literal["served", "neighbour"], list[Score]]  # of the same rows
    by_folds: int = 0  # how many of those a fold's encoder answered, and not the served agent


class GeneratedTasks(Report):
    environment: str
    invented: int
    ways: dict[str, int]
    duplicates: int
    unconfirmed: int
    minutes: float
    mentor: MentorReport | None = None


class PracticeResult(Record):
    tasks: GeneratedTasks
    cycle: CycleResult


class EvolutionResult(RoundsReport):
    reason: str  # why it ended
    version: int  # of the knowledge


class CalibrationResult(Record):
    held_out: int


class ArchiveResult(Record):
    archived: tuple[str, ...]


class ExportResult(Record):
    job: str
    examples: int
    retriever: bool = False  # public since 0.1.0; no job tunes one
    database: bool  # whether it holds a copy of the agent's


JobResult = (
    CycleResult
    | QuickStartResult
    | PracticeResult
    | EvolutionResult
    | CalibrationResult
    | ArchiveResult
    | ExportResult
)


class JobState(Record):
    """A job is under way until it has a result or an error."""

    stage: str = "preparing"
    done: float = 0.0
    estimate: Estimate | None = None
    result: JobResult | None = None
    error: str | None = None

    def for_status(self) -> dict[str, Any]:
        """The public shape, in which every job ends with the same `verdict` fields."""
        return self.model_dump(mode="json", exclude={"result"}) | {
            "verdict": self.result and _verdict(self.result)
        }


def _verdict(result: JobResult) -> dict[str, Any]:
    extra: dict[str, Any] = {"practice": {}, "job": {}, "evolution": {}}
    match result:
        case CycleResult():
            cycle = result
        case QuickStartResult():
            cycle = result.cycle
        case PracticeResult():
            cycle, extra["practice"] = result.cycle, result.tasks.model_dump()
        case EvolutionResult():
            cycle, extra["evolution"] = CycleResult(reason=result.reason), result.model_dump()
        case CalibrationResult():
            cycle = CycleResult(reason="its confidence was calibrated", held_out=result.held_out)
        case ArchiveResult():
            cycle = CycleResult(reason="its knowledge was measured again", archived=result.archived)
        case ExportResult():
            cycle, extra["job"] = CycleResult(reason="its job was exported"), result.model_dump()
    return cycle.model_dump(mode="json") | extra
