"""Samples from the student: by llama.cpp on a CPU, where that is faster, and else in torch.

A GPU thus holds no second copy of the weights, and needs no build of llama.cpp for it.
"""

import random
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from habitd.daemon.config.job import TrainingJob
from habitd.daemon.models.base import Completion, Generation, Policy, Request, TokenRequest
from habitd.daemon.models.llama.engine import Engine
from habitd.daemon.models.local import decode, encode
from habitd.daemon.models.template import ChatTemplate
from habitd.trainer.export import export
from habitd.trainer.model.decoder import TorchDecoder
from habitd.trainer.model.student import Student


class Sampler:
    def __init__(
        self,
        job: TrainingJob,
        student: Student,
        folder: Path,
        rng: random.Random,
        *,
        in_torch: bool = False,
    ) -> None:
        """Each process samples for itself. `in_torch` takes a GPU's way on a CPU too."""
        self._rng = rng
        self._source = (
            _InLlamaCpp(job, student, folder)
            if student.device.type == "cpu" and not in_torch
            else _InTorch(job, student)
        )

    def refresh(self) -> None:
        self._source.refresh()

    def sample(self, requests: Sequence[TokenRequest]) -> list[Generation]:
        """Samples from the student as of the last refresh, with no logit bias from the vote."""
        seeded = ({"biases": (), "seed": self._rng.getrandbits(32)} for _ in requests)
        return self._source.adapted(
            [one.model_copy(update=own) for one, own in zip(requests, seeded, strict=True)]
        )

    def greedy(self, requests: Sequence[TokenRequest]) -> list[Generation]:
        """The student's likeliest answers as of the last refresh, with the requests' biases."""
        return self._source.adapted(requests)

    def base_policy(self, template: ChatTemplate) -> Policy:
        """The greedy base model: a judge that training does not turn."""
        return BlockingPolicy(template, self._source.bare)


class _InLlamaCpp:
    def __init__(self, job: TrainingJob, student: Student, folder: Path) -> None:
        self._student, self._adapter = student, folder / "sampler.gguf"
        context = job.spec.max_prompt_tokens + job.spec.max_output_tokens
        self._engine = Engine(job.gguf, context, job.threads)

    def refresh(self) -> None:
        export(self._student, self._adapter)

    def adapted(self, requests: Sequence[TokenRequest]) -> list[Generation]:
        own = {"adapter": str(self._adapter)}
        return self._engine.generate([one.model_copy(update=own) for one in requests])

    def bare(self, request: TokenRequest) -> Generation:
        return self._engine.generate([request])[0]


class _InTorch:
    def __init__(self, job: TrainingJob, student: Student) -> None:
        self._student, self._decoder = student, TorchDecoder(student, job.gguf)
        self.refresh()

    def refresh(self) -> None:
        self._snapshot = self._student.snapshot()

    def adapted(self, requests: Sequence[TokenRequest]) -> list[Generation]:
        with self._student.as_of(self._snapshot):
            return self._decoder.generate(requests)

    def bare(self, request: TokenRequest) -> Generation:
        with self._student.peft.disable_adapter():
            return self._decoder.generate([request])[0]


@dataclass(frozen=True)
class BlockingPolicy:
    """A policy on a function that decodes in this process."""

    template: ChatTemplate
    run: Callable[[TokenRequest], Generation]

    async def generate(self, request: Request) -> AsyncIterator[Completion]:
        encoded = encode(self.template, request)
        yield decode(self.template, encoded, self.run(encoded))
