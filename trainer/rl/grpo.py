"""GRPO's advantages and objective. A is the axis of answer tokens.

AgentEvolver scores a guided sample's old probability on the stripped prompt and updates once, so
its ratio is always 1 and no clip ever acts. Here that probability is the one that the sample was
drawn with, experience and all, and each group is trained on twice.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, pstdev

import torch

from habitd.daemon.agent.rollout import Label
from habitd.trainer.model.student import cross_entropy
from habitd.trainer.model.updates import OnePath

LABEL_REWARD = 0.2  # of a good step; a bad one has the opposite
ALPHA = 0.1  # what the labels weigh beside the outcome
LOW, HIGH, GUIDED_HIGH = 0.2, 0.28, 0.6
DUAL_CLIP = 3
KL_WEIGHT = 0.001
RATE_SHARE = 1 / 6  # of the learning rate: at all of it, one group's noise undoes the warm-up
UPDATES = 2  # on each group


def outcome_scores(rewards: Sequence[float]) -> list[float]:
    mean, spread = fmean(rewards), pstdev(rewards)
    return [(reward - mean) / spread if spread else 0.0 for reward in rewards]


def label_scores(runs: Sequence[Sequence[Label]]) -> list[list[float]]:
    """Normalises labels, weighing runs equally. A masked step scores 0, and affects no other."""
    reward = {True: LABEL_REWARD, False: -LABEL_REWARD}
    rewards = [[reward[label] for label in run if label is not None] for run in runs]
    if not (rewards := [run for run in rewards if run]):
        return [[0.0] * len(run) for run in runs]
    mean = fmean(map(fmean, rewards))
    spread = math.sqrt(fmean(fmean((r - mean) ** 2 for r in run) for run in rewards) + 1e-8)
    return [[0.0 if one is None else (reward[one] - mean) / spread for one in run] for run in runs]


def step_advantages(rewards: Sequence[float], runs: Sequence[Sequence[Label]]) -> list[list[float]]:
    """Each step's reward-to-go, by AgentEvolver's ADCA-GRPO. With no label, it is plain GRPO."""
    return [
        [outcome + ALPHA * rest for rest in accumulate(reversed(scores))][::-1]
        for outcome, scores in zip(outcome_scores(rewards), label_scores(runs), strict=True)
    ]


def reward_variance(earned: float, tried: int) -> float:
    """The expected p(1 - p) of a mean reward p: highest for what is solved only sometimes."""
    return (earned + 1) * (tried - earned + 1) / ((tried + 2) * (tried + 3))


@dataclass(frozen=True)
class GrpoTerm(OnePath):
    """One turn of a rollout, after the prompt that it would have had with no experience."""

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
    """Estimates KL(ours ‖ reference) from the sampled tokens: unbiased, and never negative."""
    gap_A = (reference_A - ours_A).clamp(max=20)
    return gap_A.exp() - gap_A - 1
