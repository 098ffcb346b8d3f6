"""What the nearest memories say, without a language model."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def similarity_weights(similarity_N: NDArray[np.float32]) -> NDArray[np.float32]:
    """The plain look-up that serves as the baseline: a softmax over cosines."""
    weights_N = np.exp((similarity_N - similarity_N.max()) / 0.05)
    return np.asarray(weights_N / weights_N.sum())


def ridge_weights(
    similarity_N: NDArray[np.float32], vectors_ND: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Kernel ridge regression among the neighbours: (K + εI)⁻¹ k, with K = exp(2 (cos - 1)).

    Neighbours that resemble each other share their weight, so ten copies of a loose match do not
    outvote one close correction. Weights are small when nothing is near.
    """
    kernel_NN = np.exp(2 * (vectors_ND @ vectors_ND.T - 1)) + 0.1 * np.eye(len(vectors_ND))
    return np.linalg.solve(kernel_NN, np.exp(2 * (similarity_N - 1))).astype(np.float32)


def tally(choices: Iterable[str], weights: Iterable[float]) -> dict[str, float]:
    votes: dict[str, float] = defaultdict(float)
    for choice, weight in zip(choices, weights, strict=True):
        votes[choice] += float(weight)
    return dict(votes)
