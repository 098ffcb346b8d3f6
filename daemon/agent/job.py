"""What the daemon hands to the trainer, and what the trainer says back."""

from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from habitd.daemon.agent.spec import AgentSpec, Section
from habitd.store.events import Record
from habitd.store.experience import Memory


class Recipe(Section):
    """The keys of `[train]` that the trainer reads."""

    minutes: float = Field(20, gt=0)
    passes: float = Field(8, gt=0)
    distill_share: float = Field(0.15, ge=0, lt=1)
    rank: int = Field(16, ge=1, le=256)
    learning_rate: float = Field(6e-4, gt=0)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    seed: int = Field(0, ge=0)


class Example(Record):
    memory: Memory
    neighbours: tuple[int, ...]  # places in the job's examples, nearest first; never its own input


class Job(Record):
    """Holds no held-out task, so the trainer cannot leak one."""

    agent: str
    spec: AgentSpec
    recipe: Recipe
    base: Path  # folder of safetensors weights
    gguf: Path
    parent: Path | None  # PEFT folder to continue from
    examples: tuple[Example, ...]
    threads: int


class Progress(Record):
    """One line of the trainer's standard output. The last has a report or an error."""

    stage: str
    done: float = 0.0
    report: dict[str, JsonValue] | None = None
    error: str | None = None
