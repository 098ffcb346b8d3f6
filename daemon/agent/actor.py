"""An agent with the model that speaks for it, and what came of a task."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from habitd.daemon.agent.policy import Policy
from habitd.daemon.agent.prompt import Prompter
from habitd.store.events import Answer, Route


@dataclass(frozen=True)
class Actor:
    prompter: Prompter
    policy: Policy
    adapter: str | None = None  # path of a LoRA GGUF


@dataclass(frozen=True)
class Outcome:
    output: Answer = None
    confidence: float = 0.0
    offered: tuple[str, ...] = ()
    picked: tuple[str, ...] = ()
    error: str | None = None
    prompt_tokens: int = 0
    output_tokens: int = 0
    route: Route = "full"
    chances: Mapping[str, float] = field(default_factory=dict)
    partial: str | None = None

    def reaches(self, threshold: float | None) -> bool:
        return threshold is not None and not self.error and self.confidence >= threshold
