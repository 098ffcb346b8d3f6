"""What is known beside a comment's words."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from habitd.daemon.outputs.base import OutputFormat
from habitd.daemon.outputs.tool_calls import has_several
from habitd.store.outputs import Calls, Output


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

    def of_one_call(self) -> "Case":
        """Of several calls, the one that was corrected. If more changed, the words stand alone."""
        if not (has_several(self.wrong) or has_several(self.expected)):
            return self
        wrong, right = (_each_call(one) for one in (self.wrong, self.expected))
        gone, new = [c for c in wrong if c not in right], [c for c in right if c not in wrong]
        if len(gone) == len(new) == 1:
            return replace(self, wrong=gone[0], expected=new[0])
        return replace(self, wrong=None, expected=None)


def _each_call(answer: Output | None) -> list[Output]:
    return [Calls((call,)) for call in answer.calls] if isinstance(answer, Calls) else []
