"""Which larger model mentors an agent: the `[mentor]`, or else the agent's upstream."""

import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from habitd.daemon.agent.advisors import Budget, Mentor
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.endpoint import Allowance
from habitd.daemon.config.network import MentorSpec
from habitd.daemon.config.report import MentorReport
from habitd.daemon.config.schema import Config
from habitd.daemon.models.base import Usage


class DailyBudget(Budget, Protocol):
    def left(self) -> Allowance: ...

    def charge(self, start: float, usage: Usage) -> None:
        """Counts and settles a request that another process has made."""


@dataclass(frozen=True)
class Mentors:
    config: Config
    budgets: Mapping[str, DailyBudget]  # of the agents that have an upstream

    def spec(self, agent: str) -> MentorSpec | None:
        """None too for an agent that is kept local while others have an upstream."""
        upstream = self.config.agents[agent].upstream
        if not upstream and (self.budgets or self.config.upstream):
            return None
        if self.config.mentor or not (upstream and upstream.mentor):
            return self.config.mentor
        return MentorSpec.model_construct(
            **{key: getattr(upstream, key) for key in MentorSpec.model_fields}
        )

    def open(self, agent: str) -> AbstractAsyncContextManager[Mentor | None]:
        redact = self.config.redacts(agent)
        return Mentor.open(self.spec(agent), self._budget(agent), redact=redact)

    def open_for_practice(self, agent: str) -> AbstractAsyncContextManager[Mentor | None]:
        """Upstream does not explore a database of which tasks show it no row."""
        hidden = not self.config.mentor and _shows_no_rows(self.config.agents[agent])
        return Mentor.open(None) if hidden else self.open(agent)

    def allowance(self, agent: str) -> Allowance | None:
        """What the trainer's process may spend."""
        budget = self._budget(agent)
        return budget.left() if budget else None

    def charge(self, agent: str, report: MentorReport) -> None:
        """Adds what the trainer's process has spent to the day's figures, in equal parts."""
        if (budget := self._budget(agent)) and (count := report.answered):
            each = Usage(-(-report.prompt_tokens // count), -(-report.output_tokens // count))
            for _ in range(count):
                budget.charge(time.monotonic(), each)

    def _budget(self, agent: str) -> DailyBudget | None:
        return None if self.config.mentor else self.budgets.get(agent)


def _shows_no_rows(spec: AgentSpec) -> bool:
    return bool(spec.database) and spec.max_steps == 1
