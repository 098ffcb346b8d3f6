"""Lets the trainer and the background policy take turns in one share of the GPU."""

from typing import Any

from habitd.daemon.config.report import TrainingReport
from habitd.daemon.learning.services import Trainer
from habitd.daemon.models.runtime import Runtime


def sharing_the_gpu(trainer: Trainer, runtime: Runtime) -> Trainer:
    """The same trainer, which starts once the background workers have left its share."""

    async def train(*arguments: Any) -> TrainingReport:
        async with runtime.training():
            return await trainer(*arguments)

    return train
