"""The objectives, per token. A is the axis of answer tokens, V of the vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from habitd.daemon.models.base import Tokens
from habitd.trainer.packing import Path

TOP = 32
CHOICE_TOKENS = 4  # what one decision weighs, beside the tokens of answers


@dataclass(frozen=True)
class Advice:
    """The teacher's likeliest tokens at each position: all that is kept of its scores."""

    tokens_AK: torch.Tensor
    logprobs_AK: torch.Tensor
    likelihood: float  # the teacher's log-probability of the whole answer

    @classmethod
    def of(cls, logprobs_AV: torch.Tensor, answer: Tokens, top: int = TOP) -> "Advice":
        best = logprobs_AV.topk(top, dim=-1)
        return cls(best.indices, best.values, -cross_entropy(logprobs_AV, answer).sum().item())


@dataclass(frozen=True)
class OnePath:
    path: Path

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path,)

    @property
    def weight(self) -> int:
        return len(self.path.completion)


@dataclass(frozen=True)
class Target(OnePath):
    """An answer to learn from: as it stands, or by a teacher's advice on it."""

    advice: Advice | None = None

    def loss(self, logprobs: Sequence[torch.Tensor]) -> torch.Tensor:
        [logprobs_AV] = logprobs
        if self.advice:
            return forward_kl(self.advice, logprobs_AV).sum()
        return cross_entropy(logprobs_AV, self.path.completion).sum()


@dataclass(frozen=True)
class Choice:
    """A decision among K options. All are scored, so its KL is exact and needs no sample."""

    paths: tuple[Path, ...]
    teacher_K: torch.Tensor  # log-probabilities
    weight: int = CHOICE_TOKENS

    def loss(self, logprobs: Sequence[torch.Tensor]) -> torch.Tensor:
        pairs = zip(logprobs, self.paths, strict=True)
        ours_K = option_logprobs(
            [-cross_entropy(one, path.completion).sum() for one, path in pairs]
        )
        return self.weight * (self.teacher_K.exp() * (self.teacher_K - ours_K)).sum()


class Exercise(Protocol):
    @property
    def paths(self) -> tuple[Path, ...]: ...

    @property
    def weight(self) -> int: ...

    def loss(self, logprobs: Sequence[torch.Tensor]) -> torch.Tensor:
        """From the student's log-probabilities along each path: a sum over `weight` tokens."""


def option_logprobs(likelihoods: Sequence[torch.Tensor]) -> torch.Tensor:
    """Among the options alone, as the grammar has it in serving."""
    return torch.stack(list(likelihoods)).log_softmax(dim=0)


def cross_entropy(logprobs_AV: torch.Tensor, answer: Tokens) -> torch.Tensor:
    tokens_A = torch.tensor(answer, device=logprobs_AV.device)
    return -logprobs_AV.gather(-1, tokens_A[:, None])[:, 0]


def forward_kl(teacher: Advice, logprobs_AV: torch.Tensor) -> torch.Tensor:
    """KL(teacher ‖ student) over the teacher's top tokens, with one bucket for all the rest.

    Unlike OPD-Evolver's code it caps no term: a cap removes the gradient just where the two
    disagree most, which is where a new fact is.
    """
    theirs_AK = _with_tail(teacher.logprobs_AK)
    ours_AK = _with_tail(logprobs_AV.gather(-1, teacher.tokens_AK))
    return (theirs_AK.exp() * (theirs_AK - ours_AK)).sum(dim=-1)


def _with_tail(logprobs_AK: torch.Tensor) -> torch.Tensor:
    tail_A1 = (1 - logprobs_AK.exp().sum(dim=-1, keepdim=True)).clamp_min(1e-6)
    return torch.cat([logprobs_AK, tail_A1.log()], dim=-1)
