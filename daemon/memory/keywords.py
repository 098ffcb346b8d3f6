"""Which rows share rare words with a text. It finds what an embedder has no sense for."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from habitd.store.wording import term_hashes

COMMON = 50  # a word in more rows than this tells nothing, and is not followed
WEIGHT = 0.2  # in similarity, of having all of a text's words


class Keywords:
    def __init__(self) -> None:
        self._postings_P = np.zeros(0, np.uint64)  # a term's hash above its row, in order
        self._unsorted: list[NDArray[np.uint64]] = []

    def extend(self, terms_P: NDArray[np.uint32], rows_P: NDArray[np.int64]) -> None:
        self._unsorted.append(terms_P.astype(np.uint64) << 32 | rows_P.astype(np.uint64))

    def bonuses(self, text: str, rows: int) -> dict[int, float]:
        """By the share of the text's words that a row has, the rarest counting most."""
        if self._unsorted:
            new_P, self._unsorted = np.sort(np.concatenate(self._unsorted)), []
            self._postings_P = np.insert(
                self._postings_P, self._postings_P.searchsorted(new_P), new_P
            )
        terms_T = term_hashes(text).astype(np.uint64) << 32
        starts = self._postings_P.searchsorted(terms_T).tolist()
        ends = self._postings_P.searchsorted(terms_T | 0xFFFFFFFF, "right").tolist()
        shared, total = defaultdict[int, float](float), 0.0
        for start, end in zip(starts, ends, strict=True):
            total += (rarity := math.log(2 + rows / max(end - start, 1)))
            if end - start <= COMMON:
                for row in (self._postings_P[start:end] & 0xFFFFFFFF).tolist():
                    shared[row] += rarity
        return {row: WEIGHT * rarity / total for row, rarity in shared.items()}
