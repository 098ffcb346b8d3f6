"""Reranks the neighbours with an embedder that was tuned on this agent's feedback.

Its vectors are made when needed, so a swap re-indexes nothing, and a new memory counts at once.
"""

from dataclasses import replace

import numpy as np

from habitd.daemon.memory.recall import NEIGHBOURS, Recall, nearest
from habitd.daemon.models.embedder import Embedder

POOL = 2 * NEIGHBOURS  # neighbours that the plain embedder finds for reranking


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
