"""Search in RAM: by unit vectors, and by rare words that an embedder misses."""

import math

import numpy as np
from numpy.typing import NDArray

from habitd.daemon.memory.recall import NEIGHBOURS, nearest
from habitd.store.vectors import Vector
from habitd.store.wording import term_hashes, unspaced_share

EXACT_UP_TO = 20_000
SHORTLIST = 1024

COMMON = 50  # a word in more rows than this tells nothing, and is not followed
WEIGHT = 0.2  # in similarity, of having all of a text's words
# An English embedder's similarities between unspaced texts are noise, which keywords must outweigh.
UNSPACED_COMMON, UNSPACED_WEIGHT = 1000, 2.0


class Matrix:
    """Unit vectors, searched by cosine.

    Past `EXACT_UP_TO` rows, a search compares one bit for each dimension first, and then the best
    rows exactly. The bits need no training, so a new row is found at once.
    """

    def __init__(self, width: int) -> None:
        self._count = 0
        self._vectors_MD = np.zeros((64, width), np.float32)
        self._centre_D = np.zeros(width, np.float32)
        self._bits_WM = np.zeros((-(-width // 64), 0), np.uint64)

    def __getitem__(self, rows: int | NDArray[np.intp]) -> NDArray[np.float32]:
        return np.array(self._vectors_MD[rows])

    def extend(self, vectors_ND: NDArray[np.float32]) -> None:
        start, self._count = self._count, self._count + len(vectors_ND)
        if self._count > len(self._vectors_MD):
            roomier = np.zeros((2 * self._count, vectors_ND.shape[1]), np.float32)
            roomier[:start] = self._vectors_MD[:start]
            self._vectors_MD = roomier
        self._vectors_MD[start : self._count] = vectors_ND

    def similarities(self, query: Vector) -> NDArray[np.float32]:
        return np.asarray(np.vecdot(self._vectors_MD[: self._count], query))

    def nearest(
        self, query: Vector, hidden_M: NDArray[np.bool_], most: int = NEIGHBOURS
    ) -> NDArray[np.intp]:
        exact = self._count <= EXACT_UP_TO
        rows = slice(self._count) if exact else self._shortlist(query, hidden_M)
        # Not `@`, whose BLAS threads would go on spinning on the policy's cores.
        similarity = np.vecdot(self._vectors_MD[rows], query)
        similarity[hidden_M[rows]] = -np.inf
        return np.asarray(np.arange(self._count)[rows][nearest(similarity, most)])

    def _shortlist(self, query: Vector, hidden_M: NDArray[np.bool_]) -> NDArray[np.intp]:
        sketched = self._bits_WM.shape[1]
        if not sketched:  # an encoder's vectors may all lean one way
            self._centre_D = self._vectors_MD[:EXACT_UP_TO].mean(axis=0)
        if sketched < self._count:
            new_WN = self._sketch(self._vectors_MD[sketched : self._count])
            self._bits_WM = np.hstack([self._bits_WM, new_WN])
        distance_M = hidden_M * np.uint16(2**15)
        for bits_M, word in zip(self._bits_WM, self._sketch(query[None]), strict=True):
            distance_M += np.bitwise_count(bits_M ^ word)
        farthest = np.partition(distance_M, SHORTLIST)[SHORTLIST]
        return np.flatnonzero((distance_M <= farthest) & ~hidden_M)

    def _sketch(self, vectors_ND: NDArray[np.float32]) -> NDArray[np.uint64]:
        packed = np.zeros((len(vectors_ND), 8 * len(self._bits_WM)), np.uint8)
        signs = np.packbits(vectors_ND > self._centre_D, axis=1)
        packed[:, : signs.shape[1]] = signs
        return np.ascontiguousarray(packed.view(np.uint64).T)


class Keywords:
    def __init__(self) -> None:
        self._postings_P = np.zeros(0, np.uint64)  # a term's hash above its row, in order
        self._unsorted: list[NDArray[np.uint64]] = []

    def extend(self, terms_P: NDArray[np.uint32], rows_P: NDArray[np.int64]) -> None:
        self._unsorted.append(terms_P.astype(np.uint64) << 32 | rows_P.astype(np.uint64))

    def bonuses(self, text: str, rows: int) -> dict[int, float]:
        """Each row's bonus for its share of the text's words, the rarest counting most."""
        if self._unsorted:
            new_P, self._unsorted = np.sort(np.concatenate(self._unsorted)), []
            places_P = self._postings_P.searchsorted(new_P)
            self._postings_P = np.insert(self._postings_P, places_P, new_P)
        terms_T = term_hashes(text).astype(np.uint64) << 32
        starts = self._postings_P.searchsorted(terms_T).tolist()
        ends = self._postings_P.searchsorted(terms_T | 0xFFFFFFFF, "right").tolist()
        shared_M, total = np.zeros(rows), 0.0
        unspaced = unspaced_share(text)
        common = COMMON + unspaced * (UNSPACED_COMMON - COMMON)
        weight = WEIGHT + unspaced * (UNSPACED_WEIGHT - WEIGHT)
        for start, end in zip(starts, ends, strict=True):
            rarity = math.log(2 + rows / max(end - start, 1))
            # A pair of characters that no row has is most often no word.
            total += rarity if end > start else rarity * (1 - 0.8 * unspaced)
            if 0 < end - start <= common:
                shared_M[self._postings_P[start:end] & 0xFFFFFFFF] += rarity
        return {row: weight * shared_M[row] / total for row in np.flatnonzero(shared_M).tolist()}
