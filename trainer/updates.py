"""One step of the optimiser, in as many passes as memory demands."""

from collections.abc import Sequence

import torch

from habitd.trainer.losses import Target
from habitd.trainer.student import Student


class Updater:
    def __init__(self, student: Student) -> None:
        self._student = student
        self._optimizer = torch.optim.AdamW(
            student.weights, betas=(0.9, 0.99), weight_decay=0, fused=True
        )

    def step(self, groups: Sequence[Sequence[Target]], learning_rate: float) -> float:
        """A group shares most of its tokens, so it is never split. Returns the mean loss."""
        loss = self._student.fitting(lambda: self._gradient(groups))
        torch.nn.utils.clip_grad_norm_(self._student.weights, 1.0)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        return loss

    def _gradient(self, groups: Sequence[Sequence[Target]]) -> float:
        self._optimizer.zero_grad()
        targets = [target for group in groups for target in group]
        tokens, total = sum(len(target.path.completion) for target in targets), 0.0
        for paths in self._student.packs([[target.path for target in group] for group in groups]):
            packed, targets = targets[: len(paths)], targets[len(paths) :]
            loss = torch.cat([*map(Target.loss, packed, self._student.logprobs(paths))]).sum()
            torch.autograd.backward(loss / tokens)
            total += loss.item()
        return total / tokens
