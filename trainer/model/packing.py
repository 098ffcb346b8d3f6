"""Many token sequences, packed for one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class TokenPath:
    prompt: tuple[int, ...]
    completion: tuple[int, ...]


@dataclass(frozen=True)
class Pack:
    tokens_T: torch.Tensor
    positions_T: torch.Tensor
    sees_TT: torch.Tensor  # each token sees its ancestors and itself
    predictors_A: torch.Tensor  # for each completion token, path by path, the node before it


def pack(paths: Sequence[TokenPath]) -> Pack:
    """Joins the paths in a tree, so that shared prefixes are computed once and none is padded."""
    nodes, predictors = _tree(paths)
    sees_TT = torch.eye(len(nodes), dtype=torch.bool)
    for node, (parent, _) in enumerate(nodes):
        if parent >= 0:
            sees_TT[node] |= sees_TT[parent]
    tokens_T = torch.tensor([token for _, token in nodes])
    return Pack(tokens_T, sees_TT.sum(dim=1) - 1, sees_TT, torch.tensor(predictors))


def split(groups: Sequence[Sequence[TokenPath]], most: int) -> list[list[TokenPath]]:
    """The paths in order, in trees of up to `most` tokens. A larger group stays whole."""
    trees: list[list[TokenPath]] = []
    for group in groups:
        if trees and len(_tree([*trees[-1], *group])[0]) <= most:
            trees[-1] += group
        else:
            trees.append(list(group))
    return trees


def _tree(paths: Sequence[TokenPath]) -> tuple[dict[tuple[int, int], int], list[int]]:
    nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> node
    predictors: list[int] = []
    for path in paths:
        parent = -1
        for position, token in enumerate(path.prompt + path.completion[:-1]):
            parent = nodes.setdefault((parent, token), len(nodes))
            if position >= len(path.prompt) - 1:
                predictors.append(parent)
    return nodes, predictors
