"""Runs one task's tool calls. One with side effects runs at most once, and only live."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from habitd.daemon.outputs.sql import NO_ROWS, QUERY
from habitd.daemon.text import storable
from habitd.store.errors import HabitError
from habitd.store.outputs import Output
from habitd.store.records import Call, Step, ToolSpec
from habitd.store.secrets import placeholder_in

Journal = Callable[[int, Step], Awaitable[None]]
"""Logs a step by its number, and returns once that is durable."""


class Refused(HabitError):
    """A call that certainly had no effect, or whose tool said that it failed."""


class Toolbox(Protocol):
    @property
    def tools(self) -> Sequence[ToolSpec]: ...

    async def call(self, call: Call) -> str:
        """After any error but Refused, it is unknown whether the call took effect."""


class ToolExecutor:
    def __init__(
        self,
        toolbox: Toolbox,
        journal: Journal | None = None,
        steps: Sequence[Step] = (),
        *,
        may_act: bool = False,
        seconds: float = math.inf,
        recorded: Sequence[Step] = (),
    ) -> None:
        """`steps` were logged before a restart. A call that is `recorded` is played back."""
        self.steps = list(steps)
        self._toolbox, self._journal, self._may_act = toolbox, journal, may_act
        self._deadline, self._recorded = time.monotonic() + seconds, recorded

    @property
    def late(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def faithful(self) -> bool:
        """Whether the task asked for just the recorded side effects."""
        asked = [one.call for one in self.steps if one.withheld or (one.acts and not one.failed)]
        return asked == [step.call for step in self._recorded if step.acts]

    @property
    def unknown_effect(self) -> str | None:
        """The task's error, if a call with side effects gave no result."""
        for step in self.steps:
            if step.acts and step.result is None:
                return (
                    f"{step.call.tool} was called, and gave no result. It has side effects, so it "
                    "was not called again: check whether it took effect"
                )
        return None

    def settled(self, call: Call) -> bool:
        """Whether it would be pointless or unsafe to make this call again."""
        return any(s.call == call and (s.acts or (s.result and not s.failed)) for s in self.steps)

    async def run(self, call: Call, *, trial: bool = False, via: str | None = None) -> Step:
        acts = not any(tool.name == call.tool and tool.safe for tool in self._toolbox.tools)
        step, number = Step(call=call, trial=trial, via=via), len(self.steps)
        if played := next((one for one in self._recorded if one.call == call), None):
            step = played
        elif acts and not self._may_act:
            step = step.model_copy(update={"withheld": True})
            step = _failed(step, "not run: it has side effects, and this is not a live task")
        elif acts and (found := placeholder_in(str(call.arguments))):  # from an earlier `redact`
            step = _failed(step, f"not run: it has side effects, and {found} is no real value")
        elif self.late and not trial:
            step = _failed(step, "not run: the task's time is up")
        elif acts and self.settled(call):
            step = _failed(step, "not run: this task has made that call already")
        else:
            step = step.model_copy(update={"acts": acts})
            if acts:
                assert self._journal
                await self._journal(number, step)
            step = await self._attempt(step)
        self.steps.append(step)
        if self._journal:
            await self._journal(number, step)
        return step

    async def try_query(self, query: Output) -> Step:
        """Runs an answer of an SQL agent. The step fails if the query does, or finds no rows."""
        return await self.run(Call(tool=QUERY, arguments={"sql": query.value}), trial=True)

    async def _attempt(self, step: Step) -> Step:
        left = math.inf if step.trial else self._deadline - time.monotonic()
        try:
            async with asyncio.timeout(left if math.isfinite(left) else None):
                result = await self._toolbox.call(step.call)
        except Refused as error:
            return _failed(step, str(error))
        except Exception as error:
            cause = "it ran out of time" if isinstance(error, TimeoutError) else repr(error)
            return step if step.acts else _failed(step, cause)
        if step.trial and result == NO_ROWS:
            return _failed(step, result)
        return step.model_copy(update={"result": storable(result)})


def _failed(step: Step, cause: str) -> Step:
    return step.model_copy(update={"result": storable(cause), "failed": True})
