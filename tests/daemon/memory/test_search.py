import numpy as np

from habitd.daemon.memory import search


def test_the_shortlist_finds_the_exact_nearest_and_nothing_hidden(monkeypatch):
    monkeypatch.setattr("habitd.daemon.memory.search.EXACT_UP_TO", 2000)
    random = np.random.default_rng(0)
    topics = random.normal(size=(100, 200))
    vectors = 3 + topics[random.integers(100, size=8050)] + random.normal(size=(8050, 200))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    searched, hidden = search.Matrix(200), random.random(8050) < 0.2
    searched.extend(vectors[:8000])
    for row in range(8000, 8050):  # each is found as soon as it is added
        searched.extend(vectors[row : row + 1])
        similarity = np.where(hidden, -1, vectors @ vectors[row])[: row + 1]
        found = searched.nearest(vectors[row], hidden[: row + 1])
        assert set(found[:10]) == set(np.argsort(-similarity)[:10])
    assert len(searched.nearest(vectors[0], np.ones(8050, bool))) == 0
