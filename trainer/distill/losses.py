"""The supervised and distillation losses. A is the axis of answer tokens, V of the vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from habitd.daemon.models.base import Tokens
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.student import cross_entropy
from habitd.trainer.model.updates import OnePath

TOP = 32
CHOICE_TOKENS = 4  # what one decision weighs, beside the tokens of answers


@dataclass(frozen=True)
class TeacherLogprobs:
    """The teacher's likeliest tokens at each position: all that is kept of its scores."""

    tokens_AK: torch.Tensor
    logprobs_AK: torch.Tensor
    likelihood: float  # the teacher's log-probability of the whole answer

    @classmethod
    def of(cls, logprobs_AV: torch.Tensor, answer: Tokens, top: int = TOP) -> "TeacherLogprobs":
        best = logprobs_AV.topk(top, dim=-1)
        return cls(best.indices, best.values, -cross_entropy(logprobs_AV, answer).sum().item())


@dataclass(frozen=True)
class Target(OnePath):
    """An answer to learn from: by cross-entropy, or by forward KL if it has a teacher."""

    teacher: TeacherLogprobs | None = None

    def loss(self, logprobs: Sequence[torch.Tensor]) -> torch.Tensor:
        [logprobs_AV] = logprobs
        if self.teacher:
            return forward_kl(self.teacher, logprobs_AV).sum()
        return cross_entropy(logprobs_AV, self.path.completion).sum()


@dataclass(frozen=True)
class Choice:
    """A decision among K options. All are scored, so its KL is exact and needs no sample."""

    paths: tuple[TokenPath, ...]
    teacher_K: torch.Tensor  # log-probabilities
    weight: int = CHOICE_TOKENS

    def loss(self, logprobs: Sequence[torch.Tensor]) -> torch.Tensor:
        pairs = zip(logprobs, self.paths, strict=True)
        ours_K = option_logprobs(
            [-cross_entropy(one, path.completion).sum() for one, path in pairs]
        )
        return self.weight * (self.teacher_K.exp() * (self.teacher_K - ours_K)).sum()


def option_logprobs(likelihoods: Sequence[torch.Tensor]) -> torch.Tensor:
    """Normalises over the options alone, as the grammar does in serving."""
    return torch.stack(list(likelihoods)).log_softmax(dim=0)


def forward_kl(teacher: TeacherLogprobs, logprobs_AV: torch.Tensor) -> torch.Tensor:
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
