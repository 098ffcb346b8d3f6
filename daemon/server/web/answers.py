"""An agent's answers on the page: those to review, the history, a trace, and their grading."""

import asyncio
import math
from functools import cached_property
from typing import Any

from pydantic import JsonValue

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.conversation import for_caller
from habitd.daemon.agent.payloads import FeedbackIn, Preview
from habitd.daemon.agent.students import REPEATED
from habitd.daemon.evaluation.online import is_rewarded
from habitd.daemon.outputs.tool_calls import MOST_CALLS
from habitd.daemon.outputs.tool_names import tools_in
from habitd.daemon.server.app import Core
from habitd.daemon.server.web.memories import origin
from habitd.daemon.tasks import curation
from habitd.daemon.tasks.explain import MemoryInspector
from habitd.daemon.tasks.lessons import earlier_turns, surely_holding
from habitd.daemon.tasks.preview import first_rows
from habitd.daemon.text import shorten
from habitd.store.errors import Conflict, HabitError, NotFound
from habitd.store.experience import Task, input_key, lesson, memory_seq
from habitd.store.history import History, TaskFilter
from habitd.store.outputs import Output

LOOK_BACK, TO_REVIEW, PAGE, CHOICES = 500, 50, 25, 3


class Answers:
    def __init__(self, core: Core, agent: Agent) -> None:
        self._core, self._agent, self._reader = core, agent, core.reader
        self._history = History(core.folder.log)

    def to_review(self) -> dict[str, Any]:
        """The latest answer to each input and chat with no feedback since, the least sure first.

        Upstream's answers have no confidence, and come last.
        """
        latest = {_key(t): t for t in reversed(self._reader.answered(self._agent.name, LOOK_BACK))}
        waiting = [
            (math.inf if task.episode.route == "upstream" else task.episode.confidence, task)
            for task in latest.values()
            if task.episode and not task.feedback
            if task.episode.route != "remembered" or self._repeats_upstream(task)
            if all((twin.graded_seq or 0) < task.seq for twin in self._twins(task))
        ]
        waiting.sort(key=lambda pair: (pair[0], -pair[1].seq))
        return {"total": len(waiting), "rows": [self._row(t) for _, t in waiting[:TO_REVIEW]]}

    async def history(self, text: str, only: TaskFilter, start: int, until: int) -> dict[str, Any]:
        """One page of the tasks up to event `until`, so that new ones do not move the pages."""
        seqs = await self._history.search(self._agent.name, text.strip(), only, until)
        tasks = sorted(self._reader.tasks_at(seqs[start : start + PAGE]), key=lambda t: -t.seq)
        return {"total": len(seqs), "size": PAGE, "rows": [self._row(task) for task in tasks]}

    def row(self, id: str) -> dict[str, Any]:
        return self._row(self._task(id))

    async def trace(self, id: str) -> dict[str, Any]:
        """As `why`, with the origin that each memory had when the answer was given."""
        inspector, task = MemoryInspector(self._agent, self._reader), self._task(id)
        trace = await inspector.why(id, self._history)
        sources = {one.seq: one for one in await inspector.shown_to(task, self._history)}
        memories = [
            {**one, "origin": origin(source, self._reader)}
            for one in trace["memories"]
            if (source := sources.get(memory_seq(one["id"])))
        ]
        return {**trace, "row": self._row(task), "memories": memories}

    async def form(self, id: str) -> dict[str, Any]:
        """What a correction may be, the answer that it starts from, and those of similar tasks."""
        agent, task = self._agent, self._task(id)
        format, labels = for_caller(agent.prompter, task.framing).format, agent.spec.labels
        verified, served = lesson([task]).memory, task.episode and task.episode.output
        answer = verified.answer if verified else task.expected or served
        return {
            "output": agent.spec.output,
            "labels": labels or sorted((await agent.memory.recall_nothing(task.input)).known),
            "only_these": bool(labels),
            "has_rows": bool(agent.spec.database),
            "schema": format.json_schema,
            "tools": [tool.model_dump(exclude={"safe"}) for tool in format.tools],
            "most_calls": MOST_CALLS,
            "answer": answer and format.renamed(answer, tools_in(answer)).value,
            "choices": self._choices(task),
        }

    async def grade(self, feedback: FeedbackIn) -> dict[str, Any]:
        """Refuses to approve an old answer if that would undo a correction of its twin."""
        task = self._task(feedback.id)
        if (feedback.reward or 0) > 0.5 and (taught := self._taught_since(task)):
            raise Conflict(
                f"you have since taught {shorten(str(taught))} for this input: "
                "to change that, choose Correct"
            )
        await self._core.intake.check_feedback(self._agent, feedback)
        await self._core.intake.feedback(self._agent, feedback).durable
        return self.row(task.id)

    async def undo(self, id: str) -> dict[str, Any]:
        await curation.withdraw_feedback(self._agent, self._core.log, self._reader, id)
        return self.row(id)

    async def result(self, id: str, *, expected: bool) -> Preview:
        """The first rows of a task's own query, or of its correction."""
        task = self._task(id)
        answer = task.expected if expected else task.episode and task.episode.output
        return await self.run(str(answer or ""))

    async def run(self, query: str) -> Preview:
        if not (database := self._agent.spec.database) or self._agent.spec.output != "sql":
            raise HabitError(f"{self._agent.name} answers with no queries on a database")
        return await asyncio.to_thread(first_rows, database, query)

    @cached_property
    def _calibrated(self) -> dict[str | None, int]:
        return self._history.calibrated_since(self._agent.name)

    def _task(self, id: str) -> Task:
        if not (task := self._reader.task(self._agent.name, id)):
            raise NotFound(f"unknown id {shorten(id)}: {self._agent.name} has no such task")
        return task

    def _twins(self, task: Task) -> list[Task]:
        """The tasks with this input that the owner graded, if that holds in this task's chat."""
        alike = self._reader.graded_alike(task.agent, task.key)
        graded = [one for one in alike if one.has_verdict]
        return surely_holding(graded, earlier_turns(task))

    def _repeats_upstream(self, task: Task) -> bool:
        episode = task.episode
        if not episode or episode.route != "remembered" or episode.confidence > REPEATED:
            return False
        sources = self._reader.tasks_at([*map(memory_seq, episode.picked)])
        return not sources or any(one.upstream for one in sources)

    def _taught_since(self, task: Task) -> Output | None:
        """Another answer to its input, if feedback on a twin verified that after this task."""
        memory, own = lesson(self._twins(task)).verified, lesson([task]).verified
        if not memory or memory.seq == task.seq or memory.since < task.seq:
            return None
        held = own.answer if own else task.episode and task.episode.output
        return None if memory.answer == held else memory.answer

    def _row(self, task: Task) -> dict[str, Any]:
        episode, spec, taught = task.episode, self._agent.spec, self._taught_since(task)
        measured = episode and self._calibrated.get(episode.adapter, math.inf) < task.seq
        if episode and (episode.route == "upstream" or (spec.upstream and not episode.fallback)):
            measured = False  # in front of upstream, a score is not calibrated
        served = episode.output if episode else None
        return {
            "id": task.id,
            "key": _key(task),
            "at": self._reader.logged_at(task.seq),
            "input": task.input,
            "earlier": task.framing.earlier[-1:] if task.framing else (),
            "waiting": task.state == "waiting",
            "route": episode and episode.route,
            "fallback": episode and episode.fallback,
            "repeats_upstream": self._repeats_upstream(task),
            "output": served and served.value,
            "error": episode and episode.error,
            "confidence": episode.confidence if episode and measured else None,
            "unsure": episode and episode.unsure,
            "has_rows": spec.output == "sql" and bool(spec.database),
            "verdict": _verdict(task),
            "graded_at": self._reader.logged_at(task.changed_seq) if task.feedback else None,
            "expected": task.expected and task.expected.value,
            "comment": task.comment,
            "taught_since": taught and taught.value,
        }

    def _choices(self, task: Task) -> list[JsonValue]:
        if not task.episode:
            return []
        seqs = [memory_seq(id) for id in task.episode.offered[: 5 * CHOICES]]
        near = sorted(self._reader.tasks_at(seqs), key=lambda one: seqs.index(one.seq))
        answers = (memory.answer for one in near if (memory := lesson([one]).memory))
        return [one.value for one in dict.fromkeys(answers) if one != task.episode.output][:CHOICES]


def _key(task: Task) -> str:
    """The same for tasks with the same input after the same turns."""
    earlier = earlier_turns(task)
    return input_key(repr((task.key, earlier))) if earlier else task.key


def _verdict(task: Task) -> str | None:
    """What the latest grade said of the answer."""
    if is_rewarded(task):
        return (
            "half right" if task.reward == 0.5 else "right" if (task.reward or 0) > 0.5 else "wrong"
        )
    if not (task.expected and task.feedback):
        return None
    return "right" if task.episode and task.episode.output == task.expected else "corrected"
