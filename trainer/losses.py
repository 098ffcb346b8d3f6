"""The objectives, per token. A is the axis of answer tokens, V of the vocabulary."""

from dataclasses import dataclass

import torch

from habitd.daemon.agent.policy import Tokens
from habitd.trainer.packing import Path

TOP = 32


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
class Target:
    """An answer to learn from: as it stands, or by a teacher's advice on it."""

    path: Path
    advice: Advice | None = None

    def loss(self, logprobs_AV: torch.Tensor) -> torch.Tensor:
        if self.advice:
            return forward_kl(self.advice, logprobs_AV)
        return cross_entropy(logprobs_AV, self.path.completion)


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
