"""GRPO's objective, per token. A is the axis of answer tokens.

AgentEvolver scores a guided sample's old probability on the stripped prompt and updates once, so
its ratio is always 1 and no clip ever acts. Here that probability is the one that the sample was
drawn with, experience and all, and each group is trained on twice.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from habitd.trainer.losses import OnePath, cross_entropy

LOW, HIGH, GUIDED_HIGH = 0.2, 0.28, 0.6
DUAL_CLIP = 3
KL_WEIGHT = 0.001
UPDATES = 2  # on each group


@dataclass(frozen=True)
class Rated(OnePath):
    """One move of a rollout, after the prompt that it would have had with no experience."""

    advantage: float
    guided: bool
    old_A: torch.Tensor
    reference_A: torch.Tensor
    counts: Counter[str]

    def loss(self, logprobs: Sequence[torch.Tensor]) -> torch.Tensor:
        ours_A = -cross_entropy(logprobs[0], self.path.completion)
        ratio_A = (ours_A - self.old_A).clamp(max=20).exp()
        if self.guided and self.advantage > 0:
            widened_A = (ratio_A > 1 + HIGH) & (ratio_A <= 1 + GUIDED_HIGH)
            self.counts["widened_tokens"] += int(widened_A.sum())
        surrogate_A = clipped_loss(ratio_A, self.advantage, guided=self.guided)
        return (surrogate_A + KL_WEIGHT * kl_estimate(ours_A, self.reference_A)).sum()


def clipped_loss(ratio_A: torch.Tensor, advantage: float, *, guided: bool) -> torch.Tensor:
    clipped_A = ratio_A.clamp(1 - LOW, 1 + (GUIDED_HIGH if guided else HIGH))
    loss_A = -torch.minimum(ratio_A * advantage, clipped_A * advantage)
    return loss_A.clamp(max=-DUAL_CLIP * advantage) if advantage < 0 else loss_A


def kl_estimate(ours_A: torch.Tensor, reference_A: torch.Tensor) -> torch.Tensor:
    """Of KL(ours ‖ reference), from the sampled tokens alone: unbiased, and never negative."""
    gap_A = (reference_A - ours_A).clamp(max=20)
    return gap_A.exp() - gap_A - 1
