"""A second look at the neighbours, by an embedder that was tuned on this agent's feedback.

Its vectors are made when needed, so a swap re-indexes nothing, and a new memory counts at once.
"""

import asyncio
from dataclasses import replace
from pathlib import Path

import numpy as np

from habitd.daemon.memory.recall import NEIGHBOURS, Recall, nearest
from habitd.daemon.models.embedder import Embedder
from habitd.store.registry import AdapterRegistry

POOL = 2 * NEIGHBOURS  # that the plain embedder finds for it


def reranked(recall: Recall, tuned: Embedder) -> Recall:
    """Blocking. The plain embedder counts for half, as it still tells apart what is new to both."""
    if not recall.neighbours:
        return recall
    vectors_ND = np.array([tuned.embed(memory.input) for memory in recall.neighbours])
    shift_N = (np.vecdot(vectors_ND, tuned.embed(recall.input)) - recall.similarity_N) / 2
    both = replace(
        recall,
        similarity_N=recall.similarity_N + shift_N,
        relevance_N=recall.relevance_N + shift_N,
        vectors_ND=np.hstack([recall.vectors_ND, vectors_ND]) * np.float32(0.5**0.5),
    )
    return both.ordered(nearest(both.relevance_N, POOL).tolist())


class RetrieverCache:
    """Keeps one tuned retriever loaded."""

    def __init__(self, registry: AdapterRegistry, plain: Embedder) -> None:
        self._registry, self._plain, self._loading = registry, plain, asyncio.Lock()
        self._loaded: dict[Path, Embedder] = {}

    def in_service(self) -> Path | None:
        """Its file. Without one, the memory of the last is freed."""
        if not (weights := self._registry.retriever(self._plain.identity)):
            self._loaded = {}
        return weights

    async def load(self, weights: Path) -> Embedder:
        async with self._loading:
            if weights not in self._loaded:
                self._loaded = {weights: await asyncio.to_thread(self._plain.tuned, weights)}
            return self._loaded[weights]
