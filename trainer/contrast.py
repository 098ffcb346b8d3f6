"""SPLICE's gated contrastive self-distillation. A is the axis of answer tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch

from habitd.trainer.losses import OnePath, cross_entropy


@dataclass(frozen=True)
class Contrasted(OnePath):
    """A move that was drawn with no knowledge in view."""

    strength: float  # λ times the task's benefit
    signal_A: torch.Tensor

    @property
    def weight(self) -> int:
        return 0  # GRPO has counted its tokens

    def loss(self, logprobs: Sequence[torch.Tensor]) -> torch.Tensor:
        surprise_A = cross_entropy(logprobs[0], self.path.completion)
        return self.strength * (self.signal_A * surprise_A).sum()


def reward_gap(with_it: Sequence[float], without: Sequence[float]) -> float:
    """Its positive part is the task's benefit."""
    return fmean(with_it) - fmean(without) if with_it and without else 0.0


def gate(lift_A: torch.Tensor, noisy_lift_A: torch.Tensor) -> torch.Tensor:
    """Open only where the two kinds of knowledge pull a token opposite ways."""
    return (-lift_A * noisy_lift_A).clamp(0, 1)


def signal(bare_A: torch.Tensor, informed_A: torch.Tensor, misled_A: torch.Tensor) -> torch.Tensor:
    """From a sample's log-probabilities with no knowledge, with the good, and with the noisy."""
    lift_A, noisy_lift_A = informed_A - bare_A, misled_A - bare_A
    return (lift_A - gate(lift_A, noisy_lift_A) * noisy_lift_A).tanh().detach()
