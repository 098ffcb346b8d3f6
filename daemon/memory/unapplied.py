"""Lessons that a chat request could not use, as a warning for `habitd status`."""

import structlog

from habitd.daemon.outputs.base import OutputFormat
from habitd.daemon.outputs.tool_names import tools_in
from habitd.store.experience import Memory
from habitd.store.outputs import Calls

log = structlog.get_logger()

LISTED = 5  # memories, and tools


class Unapplied:
    """Holds ids and the names of tools, and no user's text. A restart empties it."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._by_input: dict[str, tuple[str, list[str]]] = {}

    def note(self, key: str, lesson: Memory | None, format: OutputFormat) -> None:
        """Takes the lesson for the input with this key that `format` does not admit, if any."""
        self._by_input.pop(key, None)
        if not lesson or lesson.upstream or not isinstance(lesson.answer, Calls):
            return
        tools = [*dict.fromkeys(tools_in(lesson.answer))]
        log.warning(
            "a lesson does not fit the request's tools: `habitd why` on the task says more",
            agent=self._agent,
            memory=lesson.id,
            tools=tools,
        )
        if format.tools:  # a client may well ask with none
            self._by_input[key] = lesson.id, tools

    def forget(self, key: str) -> None:
        self._by_input.pop(key, None)

    @property
    def problem(self) -> str | None:
        if not (found := [*self._by_input.values()]):
            return None
        ids = ", ".join(id for id, _ in found[-LISTED:])
        tools = ", ".join(sorted({tool for _, some in found for tool in some})[:LISTED])
        return (
            f"lessons of {self._agent} did not apply, as the request's tools do not take their"
            f" calls to {tools} ({len(found)} in all, lately {ids}): correct the new answers, or"
            " offer those tools again"
        )
