"""Loss terms, and one step of the optimiser on them, in as many passes as memory demands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from habitd.trainer.distributed import SINGLE_PROCESS, ProcessGroup
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.student import Student


class LossTerm(Protocol):
    @property
    def paths(self) -> tuple[TokenPath, ...]: ...

    @property
    def weight(self) -> int: ...

    def loss(self, logprobs: Sequence[torch.Tensor]) -> torch.Tensor:
        """The loss summed over `weight` tokens, from the log-probabilities along each path."""


@dataclass(frozen=True)
class OnePath:
    """The base of a loss term on one path, which weighs as many tokens as it completes."""

    path: TokenPath

    @property
    def paths(self) -> tuple[TokenPath, ...]:
        return (self.path,)

    @property
    def weight(self) -> int:
        return len(self.path.completion)


class Updater:
    def __init__(self, student: Student, processes: ProcessGroup = SINGLE_PROCESS) -> None:
        self._student, self._processes = student, processes
        self._optimizer = torch.optim.AdamW(
            student.weights, betas=(0.9, 0.99), weight_decay=0, fused=True
        )

    def step(self, groups: Sequence[Sequence[LossTerm]], learning_rate: float) -> float:
        """Takes one step on the groups of all processes, given this one's. Returns the mean loss.

        A group shares most of its tokens, so it is never split.
        """
        weight = sum(self._processes.gather(sum(one.weight for group in groups for one in group)))
        loss = self._student.within_memory(lambda: self._gradient(groups, weight))
        self._processes.sum_gradients(self._student.weights)
        torch.nn.utils.clip_grad_norm_(self._student.weights, 1.0)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        return sum(self._processes.gather(loss))

    def _gradient(self, groups: Sequence[Sequence[LossTerm]], weight: int) -> float:
        self._optimizer.zero_grad()
        waiting, total = [term for group in groups for term in group], 0.0
        trees = [[path for one in group for path in one.paths] for group in groups if group]
        for paths in self._student.packs(trees):
            logprobs, losses = self._student.logprobs(paths), []
            while logprobs:
                count = len((term := waiting.pop(0)).paths)
                losses.append(term.loss(logprobs[:count]))
                del logprobs[:count]
            torch.autograd.backward((loss := torch.stack(losses).sum()) / weight)
            total += loss.item() / weight
        return total
