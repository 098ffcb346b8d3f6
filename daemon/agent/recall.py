"""What memory offers for one task."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from habitd.store.experience import Lesson, Memory

NEIGHBOURS = 32


@dataclass(frozen=True)
class Recall:
    neighbours: tuple[Memory, ...]  # nearest first
    similarity_N: NDArray[np.float32]
    vectors_ND: NDArray[np.float32]
    lesson: Lesson  # about this very input
    known: Collection[str]  # every choice that memory holds, if the form learns its choices
    described: Mapping[str, float] = field(default_factory=dict)
    """How near the input is to the description of each declared tool or label."""


def nearest(similarity_M: NDArray[np.float32], most: int = NEIGHBOURS) -> NDArray[np.intp]:
    """Indices of the highest finite similarities, highest first."""
    top = np.arange(len(similarity_M))
    if len(top) > most:
        top = np.argpartition(-similarity_M, most)[:most]
    top = top[np.argsort(-similarity_M[top], kind="stable")]
    return np.asarray(top[np.isfinite(similarity_M[top])])
