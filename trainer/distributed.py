"""The processes that train one adapter together. Accelerate says which they are."""

import os
from collections.abc import Sequence
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object, reduce

from habitd.store.errors import HabitError

T = TypeVar("T")


class ProcessGroup:
    """Every process must make the same calls in the same order. With no launcher there is one.

    The model gets no DDP wrapper, which would have each process make as many backward passes.
    """

    def __init__(self, state: PartialState | None = None) -> None:
        self._state = state
        self.rank: int = state.process_index if state else 0
        self.size: int = state.num_processes if state else 1
        self.device: torch.device | None = state.device if state else None

    @classmethod
    def launched(cls, *, cpu: bool) -> "ProcessGroup":
        if (wanted := int(os.environ.get("WORLD_SIZE", "1"))) == 1:
            return cls()
        state = PartialState(cpu=cpu or not torch.cuda.is_available())  # or none would join up
        if state.num_processes < wanted:
            raise HabitError("the launcher started several processes, and they cannot join up")
        return cls(state)

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        return list(gather_object([value])) if self._state else [value]

    def broadcast(self, value: T) -> T:
        """The value that rank 0 passed."""
        agreed: list[T] = broadcast_object_list([value]) if self._state else [value]
        return agreed[0]

    def sum_gradients(self, weights: Sequence[torch.Tensor]) -> None:
        if self._state:
            own = [torch.zeros_like(one) if one.grad is None else one.grad for one in weights]
            total = reduce(torch.cat([one.flatten() for one in own]), "sum")
            for weight, part in zip(weights, total.split([w.numel() for w in own]), strict=True):
                weight.grad = part.view_as(weight)

    def close(self) -> None:
        if self._state:
            self._state.destroy_process_group()


SINGLE_PROCESS = ProcessGroup()
