"""One step of the optimiser, in as many passes as memory demands."""

from collections.abc import Sequence

import torch

from habitd.trainer.crew import ALONE, Crew
from habitd.trainer.losses import Exercise
from habitd.trainer.student import Student


class Updater:
    def __init__(self, student: Student, crew: Crew = ALONE) -> None:
        self._student, self._crew = student, crew
        self._optimizer = torch.optim.AdamW(
            student.weights, betas=(0.9, 0.99), weight_decay=0, fused=True
        )

    def step(self, groups: Sequence[Sequence[Exercise]], learning_rate: float) -> float:
        """On the groups of the whole crew, of which these are its own. Returns the mean loss.

        A group shares most of its tokens, so it is never split.
        """
        weight = sum(self._crew.gather(sum(one.weight for group in groups for one in group)))
        loss = self._student.fitting(lambda: self._gradient(groups, weight))
        self._crew.add_gradients(self._student.weights)
        torch.nn.utils.clip_grad_norm_(self._student.weights, 1.0)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        return sum(self._crew.gather(loss))

    def _gradient(self, groups: Sequence[Sequence[Exercise]], weight: int) -> float:
        self._optimizer.zero_grad()
        waiting, total = [exercise for group in groups for exercise in group], 0.0
        trees = [[path for one in group for path in one.paths] for group in groups if group]
        for paths in self._student.packs(trees):
            logprobs, losses = self._student.logprobs(paths), []
            while logprobs:
                count = len((exercise := waiting.pop(0)).paths)
                losses.append(exercise.loss(logprobs[:count]))
                del logprobs[:count]
            torch.autograd.backward((loss := torch.stack(losses).sum()) / weight)
            total += loss.item() / weight
        return total
