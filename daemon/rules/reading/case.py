"""What is known beside a comment's words."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass, field

from habitd.daemon.outputs.base import OutputFormat
from habitd.store.outputs import Output


@dataclass(frozen=True, kw_only=True)
class Case:
    format: OutputFormat
    input: str = ""  # of the task that was commented on
    wrong: Output | None = None  # the agent's answer to it
    expected: Output | None = None
    labels: Collection[str] = ()  # that feedback has named
    fields: Collection[str] = ()  # that the agent's inputs have
    judges_meaning: bool = True
    today: datetime.date = field(default_factory=datetime.date.today)
