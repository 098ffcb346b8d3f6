"""The chance that an answer is right: a logistic regression on a few of its features."""

import math
from collections.abc import Sequence

import numpy as np

from habitd.daemon.agent.routes import Outcome
from habitd.daemon.memory.recall import Recall, similarity_weights
from habitd.daemon.outputs.base import OutputFormat

RIDGE = 0.5  # keeps a few dozen tasks, or ones that were all right, from making it certain
NEWTON_STEPS = 25
FEATURES = 7


def features(format: OutputFormat, recall: Recall, outcome: Outcome) -> list[float]:
    """The route's score, then the vote, similarity and lead of the neighbours that agree."""
    score = min(max(outcome.score, 1e-3), 1 - 1e-3)
    by_model = outcome.route in ("full", "brief")
    own = [math.log(score / (1 - score)) / 4, 0, 0] if by_model else [0, 1, score]
    if not (recall.neighbours and outcome.output):
        return [1, *own, 0, 0, 0]
    choice = format.choice(outcome.output)
    agrees_N = np.array([format.choice(one.answer) == choice for one in recall.neighbours])
    vote = np.asarray(similarity_weights(recall.similarity_N))[agrees_N].sum()
    ours, theirs = (recall.similarity_N[side].max(initial=0) for side in (agrees_N, ~agrees_N))
    return [1, *own, 2 * float(vote) - 1, float(ours), 4 * float(np.clip(ours - theirs, -0.3, 0.3))]


def fit(examples: Sequence[Sequence[float]], scores: Sequence[float]) -> tuple[float, ...]:
    """The weights that best predict each example's score from its features, by Newton's method."""
    features_NF, scores_N = np.reshape(examples, (-1, FEATURES)), np.array(scores, float)
    weights_F, ridge_FF = np.zeros(FEATURES), RIDGE * np.eye(FEATURES)
    for _ in range(NEWTON_STEPS):
        chance_N = 1 / (1 + np.exp(-features_NF @ weights_F))
        slope_F = features_NF.T @ (scores_N - chance_N) - RIDGE * weights_F
        curve_FF = (features_NF.T * (chance_N * (1 - chance_N))) @ features_NF + ridge_FF
        weights_F += np.linalg.solve(curve_FF, slope_F)
    return tuple(weights_F.tolist())


def calibrated(weights: Sequence[float], example: Sequence[float]) -> float:
    return 1 / (1 + math.exp(-np.dot(weights, example)))
