"""The chance that an answer is right: a logistic regression on a few of its features."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from habitd.daemon.agent.routes import Outcome
from habitd.daemon.memory.recall import Recall, ridge_weights, similarity_weights
from habitd.daemon.outputs.base import OutputFormat

RIDGE = 0.5  # keeps a few dozen tasks, or ones that were all right, from making it certain
NEWTON_STEPS = 25
FEATURES = 7
VOTE_PRIOR = (-2.3, 5.3, 4.0)
"""Weights of 1, a choice's vote and its lead, as fitted on five public streams of tasks."""
VOTE_RIDGE = 2.0  # how firmly an agent's own weights are held to those


def features(format: OutputFormat, recall: Recall, outcome: Outcome) -> list[float]:
    """The route's score, then the vote, similarity and lead of the neighbours that agree."""
    score = min(max(outcome.score, 1e-3), 1 - 1e-3)
    by_model = outcome.route in ("full", "brief")
    logit = math.log(score / (1 - score)) / 4
    own = [logit, 0, 0] if by_model else [logit if outcome.route == "encoder" else 0, 1, score]
    if not (recall.neighbours and outcome.output):
        return [1, *own, 0, 0, 0]
    choice = format.choice(outcome.output)
    agrees_N = np.array([format.choice(one.answer) == choice for one in recall.neighbours])
    vote = np.asarray(similarity_weights(recall.similarity_N))[agrees_N].sum()
    ours, theirs = (recall.similarity_N[side].max(initial=0) for side in (agrees_N, ~agrees_N))
    return [1, *own, 2 * float(vote) - 1, float(ours), 4 * float(np.clip(ours - theirs, -0.3, 0.3))]


def fit(
    examples: ArrayLike,
    scores: ArrayLike,
    prior: Sequence[float] = (0.0,) * FEATURES,
    ridge: float = RIDGE,
) -> tuple[float, ...]:
    """The weights near `prior` that best predict each example's score, by Newton's method."""
    features_NF, scores_N = np.reshape(examples, (-1, len(prior))), np.array(scores, float)
    weights_F, ridge_FF = np.zeros(len(prior)), ridge * np.eye(len(prior))
    for _ in range(NEWTON_STEPS):
        chance_N = 1 / (1 + np.exp(-features_NF @ weights_F))
        slope_F = features_NF.T @ (scores_N - chance_N) - ridge * (weights_F - prior)
        curve_FF = (features_NF.T * (chance_N * (1 - chance_N))) @ features_NF + ridge_FF
        weights_F += np.linalg.solve(curve_FF, slope_F)
    return tuple(weights_F.tolist())


def calibrated(weights: Sequence[float], example: Sequence[float]) -> float:
    return 1 / (1 + math.exp(-np.dot(weights, example)))


def uncalibrated(format: OutputFormat, recall: Recall, outcome: Outcome) -> float:
    """The route's score. Where the vote steered the model, times the chance that it is right."""
    steered = format.has_classes and outcome.route in ("full", "brief") and recall.neighbours
    if not (steered and outcome.output):
        return outcome.score
    choices = [format.choice(memory.answer) for memory in recall.neighbours]
    return outcome.score * chance_by_vote(format.choice(outcome.output), choices, recall)


def chance_by_vote(choice: str, choices: Sequence[str], recall: Recall) -> float:
    """The chance that a choice is right, by how the vote fares on each neighbour without itself."""
    # The empty choice gets no vote, so that a lead is never more than the vote.
    classes = [*dict.fromkeys([choice, *choices, ""])]
    chose_NC = np.array([[one == other for other in classes] for one in choices], float)
    left_out_NC = leave_one_out(recall.vectors_ND) @ chose_NC
    trials = [_vote_features(votes_C, int(votes_C.argmax())) for votes_C in left_out_NC]
    right_N = left_out_NC.argmax(axis=1) == chose_NC.argmax(axis=1)
    weights = fit(trials, right_N, VOTE_PRIOR, VOTE_RIDGE)
    votes_C = ridge_weights(recall.similarity_N, recall.vectors_ND) @ chose_NC
    return calibrated(weights, _vote_features(votes_C, 0))


def leave_one_out(vectors_ND: NDArray[np.float32]) -> NDArray[np.float32]:
    """Row n has the weights with which the other vectors vote on vector n."""
    weights_NN = np.zeros((len(vectors_ND),) * 2, np.float32)
    for place, others_N in enumerate(~np.eye(len(vectors_ND), dtype=bool)):
        others_MD = vectors_ND[others_N]
        weights_NN[place, others_N] = ridge_weights(others_MD @ vectors_ND[place], others_MD)
    return weights_NN


def _vote_features(votes_C: NDArray[np.floating], choice: int) -> list[float]:
    return [1, votes_C[choice], votes_C[choice] - np.delete(votes_C, choice).max()]
