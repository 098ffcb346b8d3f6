"""What background jobs work with."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.mentors import Mentors
from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.job import EncoderJob, OnProgress, Stage, TrainingJob
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.config.schema import Config
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.learning.reflection.reviewer import Reviewer
from habitd.daemon.models.base import Policy
from habitd.daemon.models.runtime import Runtime
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader

OnCheckpoint = Callable[[float, Path], Awaitable[Stage]]
"""From the share of training that is done, and the adapter's folder, to the next stage."""
Trainer = Callable[
    [TrainingJob | EncoderJob, Path, OnProgress, BackgroundPauser, OnCheckpoint | None],
    Awaitable[TrainingReport],
]


@dataclass(frozen=True)
class Services:
    config: Config
    folder: Folder
    runtime: Runtime
    log: Log
    reader: Reader
    reviewer: Reviewer
    trainer: Trainer
    mentors: Mentors

    def suite(
        self, agent: Agent, policy: Policy | None = None
    ) -> AbstractAsyncContextManager[EvalSuite]:
        """The agent's held-out tasks, by default for the background policy."""
        return EvalSuite.open(agent, self.config, self.folder, policy or self.runtime.background)
