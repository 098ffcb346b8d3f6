"""The trainer's job and progress messages, and the files of an exported job."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar, get_args

from pydantic import Field, JsonValue, ValidationError

from habitd.daemon.config.agent import AgentSpec, Setting
from habitd.daemon.config.endpoint import Allowance
from habitd.daemon.config.network import MentorSpec
from habitd.daemon.config.report import Estimate, TrainingReport
from habitd.daemon.config.section import Section
from habitd.daemon.text import read_json
from habitd.store.errors import HabitError
from habitd.store.events import Ability
from habitd.store.experience import Memory
from habitd.store.notes import Note
from habitd.store.outputs import Output
from habitd.store.records import Record, ToolSpec

JOB, RESULT = "job.json", "result.json"
MODEL, GGUF, PARENT, ADAPTER = "model", "model.gguf", "parent", "adapter"

Device = Literal["auto", "cpu", "cuda", "mps"]
OpenSource = Literal["comments", "rewards", "unanswered"]
OPEN_SOURCES: tuple[OpenSource, ...] = get_args(OpenSource)  # the best informed first
T = TypeVar("T", "JobBundle", "JobReceipt")


class TrainConfig(Section):
    """The keys of `[train]` that the trainer reads."""

    minutes: float = Field(20, gt=0)
    passes: float = Field(8, gt=0)
    distill_share: float = Field(0.15, ge=0, lt=1)
    teacher: str = ""
    distill_from: tuple[OpenSource | Literal["answers"], ...] = Field(
        default_factory=lambda given: OPEN_SOURCES if given["teacher"] else ("comments",)
    )
    reinforce_share: float = Field(0.2, ge=0, lt=1)
    retriever_share: float = Field(0.4, ge=0, lt=1)  # the name of `encoder_share` in 0.1.0
    rehearsal: float = Field(0.25, ge=0, lt=1)
    rank: int = Field(16, ge=1, le=256)
    batch: int = Field(2, ge=1, le=1024)
    bf16: bool = True
    qlora: bool = False
    learning_rate: float = Field(6e-4, gt=0)
    device: Device = "auto"
    seed: int = Field(0, ge=0)


class Example(Record):
    memory: Memory
    shown: tuple[Memory, ...] = ()  # as serving would, but never its own input
    notes: tuple[Note, ...] = ()
    fresh: bool = True  # the parent adapter has not been trained on it
    rules: tuple[str, ...] = ()  # the notes that gave it, or one that it shows, an answer
    source: str | None = None  # if it was invented for a rule, the task that it was made from


class OpenTask(Record):
    """A task that has no verified answer, with what only its teacher gets."""

    task: str
    input: str
    source: OpenSource
    nearest: str | None = None  # the task of the example that the student is shown
    choice: str | None = None  # the one label or tool that its comment asks for
    hints: tuple[Memory, ...] = ()  # recalled examples
    notes: tuple[Note, ...] = ()  # its comment, or else the tips that bear on it
    rejected: tuple[Output, ...] = ()
    biases: tuple[tuple[str, float, bool], ...] = ()  # the vote: the fields of each Bias
    fresh: bool = True  # the parent adapter has not been trained on it


class DecisionExample(Record):
    """A decision about memory, with what only became known after it."""

    ability: Ability
    question: str
    options: tuple[str, ...]
    hindsight: str  # for the teacher alone
    best: str  # what the hindsight amounts to; it grades the teacher, and trains nothing
    about: tuple[str, ...] = ()  # memories


class StageTask(Record):
    """A task, with what a stage's frozen knowledge and its noisy knowledge would show it."""

    memory: Memory
    shown: tuple[Memory, ...] = ()  # examples that learnt tools made
    notes: tuple[Note, ...] = ()
    noise: tuple[Note, ...] = ()


class Stage(Record):
    """The daemon's answer to a checkpoint."""

    tasks: tuple[StageTask, ...]


class TrainingJob(Record):
    """The trainer's input. It holds no held-out task, so the trainer cannot leak one."""

    agent: str
    spec: AgentSpec
    recipe: TrainConfig
    base: Path  # folder of safetensors weights
    gguf: Path
    parent: Path | None  # PEFT folder to continue from
    examples: tuple[Example, ...]
    threads: int
    embedder: Path | None = None  # ignored; a job that 0.1.0 exported may name one
    tools: tuple[ToolSpec, ...] = ()
    quizzes: tuple[DecisionExample, ...] = ()
    open_tasks: tuple[OpenTask, ...] = ()
    setting: Setting | None = None  # of the sandbox in which its invented examples can be tried
    quests: tuple[Example, ...] = ()  # of that sandbox, with no known solution: for GRPO alone
    mentor: MentorSpec | None = None
    allowance: Allowance | None = None  # if the mentor is the agent's upstream
    checkpoint: Path | None = None  # of an interrupted cycle; it takes the parent's place
    done: float = 0.0  # the share of the minutes used before that checkpoint

    @property
    def staged(self) -> bool:
        return self.spec.evolve.schedule != "off"

    @property
    def reinforced(self) -> list[Example]:
        """GRPO's examples: the invented ones with a sandbox, else all under co-evolution.

        Otherwise there are none, as verified answers are better taught outright.
        """
        if self.setting:
            return [example for example in self.examples if example.memory.invention]
        return [*self.examples] if self.staged else []

    @property
    def lineage(self) -> tuple[set[str], set[str]]:
        """The tasks and the memories that the job's prompts hold."""
        seen = [memory for one in self.examples for memory in (one.memory, *one.shown)]
        seen += [memory for one in self.open_tasks for memory in one.hints]
        seen += [memory for one in self.quests for memory in one.shown]
        used = {memory.id for memory in seen} | {id for one in self.quizzes for id in one.about}
        used |= {note.id for example in self.examples for note in example.notes}
        used |= {id for example in self.examples for id in example.rules}
        used |= {note.id for one in self.open_tasks for note in one.notes}
        sources = {one.memory.task: one.source for one in self.examples}
        tasks = {sources.get(memory.task) or memory.task for memory in seen}
        return tasks | {one.task for one in self.open_tasks}, used


class Labelled(Record):
    input: str
    choice: str
    fields: dict[str, JsonValue]


class EncoderJob(Record):
    """The trainer's input for fine-tuning an encoder."""

    kind: Literal["encoder"] = "encoder"
    base: Path  # folder of safetensors weights
    examples: tuple[Labelled, ...]
    descriptions: dict[str, str]  # of the declared labels or tools
    seconds: float  # for all of it
    folds: int = 0  # with any, example N is left out of encoder N % folds, for cross-validation
    threads: int
    device: Device
    bf16: bool
    seed: int


def fold_file(fold: int) -> str:
    return f"fold-{fold}.onnx"


class Progress(Record):
    """One line of the trainer's standard output. The last has a report or an error."""

    stage: str
    done: float = 0.0
    report: TrainingReport | None = None
    error: str | None = None
    estimate: Estimate | None = None  # the daemon's own, before the trainer starts
    checkpoint: bool = False  # the adapter so far is saved, and the trainer waits for a Stage


OnProgress = Callable[[Progress], None]


def stage(report: OnProgress, name: str) -> Callable[[float], None]:
    """Reports that a stage has begun. Returns a function that reports the share of it done."""
    report(Progress(stage=name))
    return lambda done: report(Progress(stage=name, done=done))


class JobBundle(Record):
    """An exported job. Paths are relative to its folder; a model not there is fetched by name."""

    format: Literal["habitd-job"] = "habitd-job"
    version: Literal[1] = 1
    id: str
    model: str
    embedder: str
    weights: str  # a digest of the model's
    job: TrainingJob


class JobReceipt(Record):
    format: Literal["habitd-result"] = "habitd-result"
    version: Literal[1] = 1
    id: str
    weights: str  # of the model that was really trained on
    report: TrainingReport


def read_bundle_file(kind: type[T], path: Path) -> T:
    try:
        return kind.model_validate(read_json(path), context={"folder": path.absolute().parent})
    except ValidationError as error:
        first = error.errors()[0]
        raise HabitError(
            f"{path} is damaged, or from a newer habitd: "
            f"{'.'.join(map(str, first['loc'])) or 'it'}: {first['msg']}"
        ) from None
