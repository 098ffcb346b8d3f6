"""Checks tasks, feedback and examples against their limits, and appends them to the log."""

import hashlib
import time
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.conversation import for_caller
from habitd.daemon.agent.payloads import ExampleIn, FeedbackIn, TaskIn, parse
from habitd.daemon.agent.storing import AsStored
from habitd.daemon.config.schema import Config, Limits
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.text import TextFormat
from habitd.daemon.outputs.tool_names import name_of, renamed
from habitd.daemon.tasks.curation import case_of, owner_note
from habitd.daemon.text import shorten
from habitd.store.errors import Busy, Conflict, HabitError, NotFound
from habitd.store.events import Answered, Asked, ChatContext, Graded, Imported, Observed, Reply
from habitd.store.experience import Task, holding, input_key, lesson
from habitd.store.log import Commit, Log
from habitd.store.outputs import Output
from habitd.store.reader import Reader

RECOUNT_SECONDS = 0.1


class Throttle:
    def __init__(self, agent: str, limits: Limits, waiting: Callable[[], int]) -> None:
        self._agent, self._limits, self._waiting = agent, limits, waiting
        self._credit, self._credited = float(limits.rate), time.monotonic()
        self._room, self._full_until = 0, 0.0

    def admit_message(self) -> None:
        """A token bucket, which holds a minute's worth of messages."""
        rate, now = self._limits.rate, time.monotonic()
        self._credit = min(self._credit + (now - self._credited) * rate / 60, rate)
        self._credited = now
        if self._credit < 1:
            raise Busy(
                f"{self._agent} takes {rate} messages a minute (limits.rate): send it again later"
            )
        self._credit -= 1

    def admit_task(self) -> None:
        """Counting a long queue is slow, so it is counted only when its known room is used up."""
        if self._room <= 0 and time.monotonic() >= self._full_until:
            self._room = self._limits.queue - self._waiting()
            self._full_until = time.monotonic() + (RECOUNT_SECONDS if self._room <= 0 else 0)
        if self._room <= 0:
            raise Busy(
                f"{self._limits.queue} tasks of {self._agent} are waiting (limits.queue): "
                "send it again later"
            )
        self._room -= 1


@dataclass(frozen=True)
class Receipt:
    """An accepted message. Tell its sender only once `durable` has resolved."""

    id: str
    durable: Awaitable[None]
    repeated: bool = False


@dataclass
class ImportResult:
    imported: int = 0
    duplicates: int = 0
    errors: dict[int, str] = field(default_factory=dict)  # by place among the rows


class Intake:
    """Checks and appends without yielding in between, so arrival order is log order."""

    def __init__(self, config: Config, log: Log, reader: Reader) -> None:
        self._log, self._reader, self._redacts = log, reader, config.redacts
        self._throttles = {
            name: Throttle(name, config.limits, partial(self._waiting, name))
            for name in config.agents
        }
        self._withheld: Collection[tuple[str, str]] = ()
        self._erasing: Collection[str] = ()
        # Appended but not yet committed, and so not yet in the views.
        self._tasks: dict[tuple[str, str], Asked | Imported] = {}
        self._feedback: dict[tuple[str, str], Graded] = {}

    def task(
        self,
        agent: Agent,
        task: TaskIn,
        reply: Reply | None = None,
        *,
        unattended: bool = False,
        chat: ChatContext | None = None,
    ) -> Receipt:
        """An `unattended` task is the owner's own row: it has no side effect, and no limit."""
        if not unattended:
            self.meter(agent)
        if not task.id and not unattended and agent.actions.acts:
            raise HabitError(
                f"`id` is missing: the tools of {agent.name} have side effects, and without an id "
                "a repeated task could not be told from a new one"
            )
        agent.as_stored.check_subject(task.subject)
        id, input = task.id or uuid.uuid4().hex, agent.as_stored(task.input)
        stored = self._reader.task(agent.name, id)
        if known := self._tasks.get((agent.name, id)) or stored:
            if known.subject != task.subject or known.input not in (input, task.input):
                raise Conflict(f"the id {shorten(id)} already belongs to a task with another body")
            return Receipt(id, self._log.append(), repeated=True)
        for_caller(agent.prompter, chat).admit(input)
        if not unattended:
            self._throttles[agent.name].admit_task()
        asked = Asked(
            agent=agent.name,
            id=id,
            input=input,
            subject=task.subject,
            reply=reply,
            unattended=unattended,
            framing=chat,
        )
        return Receipt(id, self._append(self._tasks, [asked]))

    async def finished(self, task: Task, answered: Answered) -> None:
        """Logs a chat request with its answer, unless a repeat of it has come first."""
        if not self.is_taken(task.agent, task.id):
            given = {"id": task.id, "input": task.input, "subject": task.subject}
            self._append(self._tasks, [Asked(agent=task.agent, framing=task.framing, **given)])
            await self._log.append(answered)  # in the same commit, so that no worker takes it

    async def check_feedback(self, agent: Agent, feedback: FeedbackIn) -> None:
        """Runs a query that is given as `expected`, which `feedback` cannot wait for."""
        if feedback.expected is not None and agent.spec.output == "sql":
            await agent.check_by_running(checked(agent, Output.of(feedback.expected)))

    def feedback(self, agent: Agent, feedback: FeedbackIn, *, unattended: bool = False) -> Receipt:
        if not unattended:
            self.meter(agent)
        place = (agent.name, feedback.id)
        stored = self._reader.task(*place)
        if not (task := stored or self._tasks.get(place)) or place in self._withheld:
            raise NotFound(f"unknown id {shorten(feedback.id)}: {agent.name} has no such task")
        expected = None
        if feedback.expected is not None:
            expected, chat = Output.of(feedback.expected), getattr(task, "framing", None)
            if chat and chat.json_schema is not None:
                expected = for_caller(agent.prompter, chat).format.check(expected)
            expected = checked(agent, _with_known_tools(agent, expected, chat))
        graded = Graded(
            agent=agent.name, **feedback.model_dump(exclude={"wait"}) | {"expected": expected}
        )
        graded = agent.as_stored(graded)
        latest = self._feedback.get(place) or (stored and stored.feedback)
        if graded == latest and not (stored and self._overruled(stored)):
            return Receipt(feedback.id, self._log.append(), repeated=True)
        notes = []
        if graded.comment:  # a chat's follow-up is no rule, as nobody would see its trial
            case = None if unattended else case_of(agent, self._reader, task.id, task.input)
            case = case and replace(case, expected=graded.expected or case.expected)
            notes.append(owner_note(agent, graded.comment, "tip", task.id, task.input, case))
        durable = self._append(self._feedback, [graded])
        self._log.append(*notes)  # in the same commit, so that it counts at once
        return Receipt(feedback.id, durable)

    def meter(self, agent: Agent) -> None:
        """Counts one message against the agent's rate limit."""
        self._throttles[agent.name].admit_message()

    def observation(self, observed: Observed) -> Commit:
        self._throttles[observed.agent].admit_message()
        AsStored(self._redacts(observed.agent)).check_subject(observed.subject)
        return self._log.append(observed)

    async def examples(
        self, agent: Agent, rows: Sequence[Any], *, dry_run: bool = False
    ) -> ImportResult:
        """Each input's last row is remembered. A known row counts only if an import replaced it."""
        report, new, last = ImportResult(), dict[str, Imported](), dict[str, Imported]()
        examples = []
        for place, row in enumerate(rows):
            try:
                await agent.check_by_running((example := checked_example(agent, row)).expected)
                examples.append(example)
            except HabitError as error:
                report.errors[place] = str(error)
        for example in examples:  # from here on nothing yields, so no id is taken meanwhile
            content = (key := input_key(example.input)), example.expected.identity, example.subject
            id = f"example-{hashlib.sha256(repr(content).encode()).hexdigest()[:20]}"
            last[key] = Imported(agent=agent.name, id=id, **dict(example))
            if not self.is_taken(agent.name, id):
                new[id] = new.pop(id, last[key])  # in the place of its last row
        newest = {input_key(one.input) for one in new.values()}
        for key, one in last.items():
            if one.id not in new and self._counts_again(one, replaced=key in newest):
                ids = (f"{one.id}-{number}" for number in count(2))
                id = next(id for id in ids if not self.is_taken(agent.name, id))
                new[id] = one.model_copy(update={"id": id})
        if not dry_run:
            await self._append(self._tasks, list(new.values()))
        report.imported = len(new)
        report.duplicates = len(rows) - len(report.errors) - report.imported
        return report

    @contextmanager
    def withholding(
        self, tasks: Collection[tuple[str, str]], agents: Collection[str] = ()
    ) -> Iterator[None]:
        """Hides tasks while they are being erased, so that nothing new is logged about them."""
        self._withheld, self._erasing = tasks, agents
        try:
            yield
        finally:
            self._withheld = self._erasing = ()

    def is_erasing(self, agent: str) -> bool:
        return agent in self._erasing

    def knows(self, agent: str, id: str) -> bool:
        return (agent, id) not in self._withheld and bool(self._reader.task(agent, id))

    def _waiting(self, agent: str) -> int:
        return self._reader.queued(agent) + sum(whose == agent for whose, _ in self._tasks)

    def is_taken(self, agent: str, id: str) -> bool:
        return (agent, id) in self._tasks or bool(self._reader.task(agent, id))

    def _counts_again(self, row: Imported, *, replaced: bool) -> bool:
        """Whether a known row has given way to another, and no feedback since is against it.

        `replaced` says that the import at hand has a new row with the same input.
        """
        alike = holding(self._reader.graded_alike(row.agent, input_key(row.input)))
        copies = [task for task in alike if task.id.startswith(row.id)]
        if any((row.agent, task.id) in self._withheld for task in copies):
            return False
        held = lesson(alike).memory
        if not replaced and (not copies or (held and held.answer == row.expected)):
            return False
        since = max((task.seq for task in copies), default=0)
        owners = lesson(_with_feedback_after(since, task) for task in alike)
        agrees = not owners.memory or owners.memory.answer == row.expected
        return agrees and row.expected not in owners.rejected

    def _overruled(self, task: Task) -> bool:
        """Whether another task with its input was graded since, so that a repeat counts."""
        pending = [
            id
            for agent, id in self._feedback
            if agent == task.agent
            and (other := self._reader.task(agent, id))
            and other.key == task.key
        ]
        if pending:
            return pending != [task.id]
        alike = self._reader.graded_alike(task.agent, task.key)
        alike = [one for one in alike if one.has_verdict]
        return task in alike and max(alike, key=lambda t: t.graded_seq or 0).id != task.id

    def _append(
        self, pending: dict[tuple[str, str], Any], batch: Sequence[Asked | Imported | Graded]
    ) -> Commit:
        def settle(_: object) -> None:
            for event in batch:
                if pending.get((event.agent, event.id)) is event:
                    del pending[event.agent, event.id]

        pending.update({(event.agent, event.id): event for event in batch})
        durable = self._log.append(*batch)
        durable.outcome.add_done_callback(settle)
        return durable


def _with_feedback_after(seq: int, task: Task) -> Task:
    """The task without its verdicts up to that event, and without the one that it came with."""

    def kept(verdict: int | None) -> int | None:
        return verdict if verdict and verdict > max(seq, task.seq) else None

    return replace(task, reward_seq=kept(task.reward_seq), expected_seq=kept(task.expected_seq))


def _with_known_tools(agent: Agent, expected: Output, chat: ChatContext | None) -> Output:
    """With its tools named as the agent declares them, or else as the task's request did."""
    offered, format = [*map(name_of, chat.tools if chat else ())], agent.format
    if isinstance(format, TextFormat):
        return renamed(format.as_meant(expected), offered)
    return format.renamed(format.as_meant(expected), offered)


def checked(agent: Agent, expected: Output) -> Output:
    expected = agent.format.as_meant(expected)
    try:
        return agent.as_stored.answer(agent.format.check(expected), agent.format)
    except Invalid as error:
        raise Invalid(f"`expected` is no valid {agent.spec.output} answer: {error}") from None


def checked_example(agent: Agent, row: Any) -> ExampleIn:
    example = parse(ExampleIn, row)
    agent.as_stored.check_subject(example.subject)
    agent.prompter.admit(input := agent.as_stored(example.input))
    return example.model_copy(update={"input": input, "expected": checked(agent, example.expected)})
