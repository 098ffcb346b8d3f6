"""Samples come from llama.cpp, which is fast. They are scored in torch, free of quantization."""

import random
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from habitd.daemon.config.job import TrainingJob
from habitd.daemon.models.base import Completion, Generation, Policy, Request, TokenRequest
from habitd.daemon.models.llama.placement import placed_engine, samplers_layers
from habitd.daemon.models.local import decode, encode
from habitd.daemon.models.template import ChatTemplate
from habitd.trainer.distributed import SINGLE_PROCESS, ProcessGroup
from habitd.trainer.export import export
from habitd.trainer.model.student import Student


class Sampler:
    def __init__(
        self,
        job: TrainingJob,
        student: Student,
        folder: Path,
        rng: random.Random,
        processes: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self._student, self._adapter, self._rng = student, folder / "sampler.gguf", rng
        context = job.spec.max_prompt_tokens + job.spec.max_output_tokens
        on_gpu = (
            student.device.type != "cpu" and processes.size == 1
        )  # it would spread over all cards
        layers = samplers_layers(job.gguf) if on_gpu else 0
        self._engine = placed_engine(job.gguf, context, job.threads, layers)

    def refresh(self) -> None:
        export(self._student, self._adapter)

    def sample(self, requests: Sequence[TokenRequest]) -> list[Generation]:
        """Samples from the student as of the last refresh, with no logit bias from the vote."""
        own = {"adapter": str(self._adapter), "biases": ()}
        return self._engine.generate(
            [one.model_copy(update=own | {"seed": self._rng.getrandbits(32)}) for one in requests]
        )

    def base_policy(self, template: ChatTemplate) -> Policy:
        """The greedy base model: a judge that training does not turn."""
        return BlockingPolicy(template, lambda request: self._engine.generate([request])[0])


@dataclass(frozen=True)
class BlockingPolicy:
    """A policy on a function that decodes in this process."""

    template: ChatTemplate
    run: Callable[[TokenRequest], Generation]

    async def generate(self, request: Request) -> AsyncIterator[Completion]:
        encoded = encode(self.template, request)
        yield decode(self.template, encoded, self.run(encoded))
