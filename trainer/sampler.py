"""Samples come from llama.cpp, which is fast. They are scored in torch, free of quantization."""

import random
from collections.abc import Sequence
from pathlib import Path

from habitd.daemon.config.job import TrainingJob
from habitd.daemon.models.base import Generation, TokenRequest
from habitd.daemon.models.llama.placement import placed_engine, samplers_layers
from habitd.trainer.crew import ALONE, Crew
from habitd.trainer.export import export
from habitd.trainer.student import Student


class Sampler:
    def __init__(
        self,
        job: TrainingJob,
        student: Student,
        folder: Path,
        rng: random.Random,
        crew: Crew = ALONE,
    ) -> None:
        self._student, self._adapter, self._rng = student, folder / "sampler.gguf", rng
        context = job.spec.max_prompt_tokens + job.spec.max_output_tokens
        on_gpu = student.device.type != "cpu" and crew.size == 1  # it would spread over all cards
        layers = samplers_layers(job.gguf) if on_gpu else 0
        self._engine = placed_engine(job.gguf, context, job.threads, layers)

    def refresh(self) -> None:
        export(self._student, self._adapter)

    def sample(self, requests: Sequence[TokenRequest]) -> list[Generation]:
        """From the student as of the last refresh, with no vote to bend its distribution."""
        own = {"adapter": str(self._adapter), "favours": ()}
        seeded = (own | {"seed": self._rng.getrandbits(32)} for _ in requests)
        return self._engine.generate(
            [
                request.model_copy(update=more)
                for request, more in zip(requests, seeded, strict=True)
            ]
        )

    async def generate(self, request: TokenRequest) -> Generation:
        """As a policy, it is the greedy base model: a judge that training does not move."""
        return self._engine.generate([request])[0]
