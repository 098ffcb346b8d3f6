"""What each step of a group of rollouts is worth: AgentEvolver's ADCA-GRPO."""

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean, pstdev

from habitd.daemon.agent.rollout import Label

MARK = 0.2  # of a good step; a bad one has the opposite
ALPHA = 0.1  # what the labels weigh beside the outcome


def outcome_scores(rewards: Sequence[float]) -> list[float]:
    mean, spread = fmean(rewards), pstdev(rewards)
    return [(reward - mean) / spread if spread else 0.0 for reward in rewards]


def label_scores(runs: Sequence[Sequence[Label]]) -> list[list[float]]:
    """Each run counts the same, however long. A masked step scores 0, and moves no other."""
    marks = [[MARK if label else -MARK for label in run if label is not None] for run in runs]
    if not (marks := [run for run in marks if run]):
        return [[0.0] * len(run) for run in runs]
    mean = fmean(map(fmean, marks))
    spread = math.sqrt(fmean(fmean((mark - mean) ** 2 for mark in run) for run in marks) + 1e-8)
    scores = {None: 0.0, True: (MARK - mean) / spread, False: (-MARK - mean) / spread}
    return [[scores[label] for label in run] for run in runs]


def step_advantages(rewards: Sequence[float], runs: Sequence[Sequence[Label]]) -> list[list[float]]:
    """All that a step and those after it earned. With every label masked, this is plain GRPO."""
    return [
        [outcome + ALPHA * rest for rest in accumulate(reversed(scores))][::-1]
        for outcome, scores in zip(outcome_scores(rewards), label_scores(runs), strict=True)
    ]


def promise(solved: int, tried: int) -> float:
    """The expected p(1 - p) of a pass rate p: highest for what is solved only sometimes."""
    return (solved + 1) * (tried - solved + 1) / ((tried + 2) * (tried + 3))
