import numpy as np
import pytest

from habitd.daemon.memory.recall import ridge_weights, similarity_weights, tally


def test_similarity_weights():
    weights = similarity_weights(np.array([0.9, 0.85]))
    assert weights == pytest.approx([0.7311, 0.2689], abs=1e-4)


def test_ten_loose_copies_do_not_outvote_one_close_correction():
    query, close, loose = np.array([[1, 0, 0], [0.9, 0.19**0.5, 0], [0.8, 0, 0.6]])
    vectors, choices = np.array([close] + [loose] * 10), ["close"] + ["loose"] * 10
    plain = tally(choices, similarity_weights(vectors @ query))
    ridge = tally(choices, ridge_weights(vectors @ query, vectors))
    assert plain["loose"] > plain["close"]
    assert ridge["close"] > ridge["loose"]
