"""The text of one agent's trajectories, read from the log when it is needed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import structlog
from cachetools import LRUCache

from habitd.daemon.memory.unapplied import Unapplied
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.outputs.base import Invalid, OutputFormat
from habitd.daemon.outputs.text import TextOrCallFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.outputs.tool_names import name_of, tools_in
from habitd.store.context import Turns
from habitd.store.events import AnswerTemplate
from habitd.store.experience import Lesson, Memory, Task, fingerprint, holding, input_key, lesson
from habitd.store.notes import Catalogue, Note
from habitd.store.outputs import Output
from habitd.store.reader import Reader
from habitd.store.renames import relabelled

log = structlog.get_logger()

CACHED = 4096


class Trajectories:
    def __init__(
        self, agent: str, actions: ActionSpace, reader: Reader, catalogue: Catalogue
    ) -> None:
        self._agent, self._reader = agent, reader
        self._actions, self._catalogue = actions, catalogue
        self._by_key: LRUCache[str, Lesson] = LRUCache(CACHED)
        self._by_task: LRUCache[int, Memory | None] = LRUCache(CACHED)
        self._names = actions.names()
        self.unapplied = Unapplied(agent)
        self._beside: LRUCache[int, frozenset[str]] = LRUCache(CACHED)
        self._sources = set[str]()  # tasks that an invented one rests on

    def count(self) -> int:
        return self._reader.graded_inputs(self._agent)

    def about(self, input: str) -> Lesson:
        """The input's lesson. A memory that the agent retired still answers its own input."""
        if (key := input_key(input)) not in self._by_key:
            self._by_key[key] = self.after((), input)
        return self._by_key[key]

    def after(self, earlier: Turns, input: str) -> Lesson:
        """As `about`, with the feedback that holds only after these turns of a chat."""
        learnt = self._learnt(input, earlier)
        if (memory := learnt.memory) and (state := self.state(memory)) != "live":
            spared = state == "retired" and self._catalogue.standing(memory.id).by == "agent"
            return learnt if spared and self._fits(memory) else Lesson(None, learnt.rejected)
        return learnt

    def memories(self, seqs: Sequence[int]) -> list[Memory | None]:
        """The memory of each of these tasks, or None where it is not live."""
        found = {seq: self._by_task[seq] for seq in seqs if seq in self._by_task}
        for task in self._reader.tasks_at([seq for seq in seqs if seq not in found]):
            memory = _lesson(holding([task]), self._actions.format).memory
            live = memory if memory and self.state(memory) == "live" else None
            found[task.seq] = self._by_task[task.seq] = live
        return [found.get(seq) for seq in seqs]

    def state(self, memory: Memory) -> str:
        """Live, retired, replaced or stale. New feedback brings a retired memory back."""
        standing = self._catalogue.standing(memory.id)
        if standing.state == "retired" and standing.since > memory.since:
            return "retired"
        if not self._is_grounded(memory):
            return "replaced"
        return "live" if self._fits(memory) else "stale"

    def for_format(self, memory: Memory, format: OutputFormat) -> Memory:
        """The memory with its tools under the format's prefixes, as far as that is unambiguous."""
        own = tools_in(memory.answer)
        if not own or format.renamed(memory.answer, own) == memory.answer:
            return memory
        if memory.seq not in self._beside:
            task = self._reader.task(self._agent, memory.task)
            self._beside[memory.seq] = frozenset(_offered_to(task) if task else ())
        known = {tool.name for tool in self._actions.format.tools} or self._beside[memory.seq]
        return replace(memory, answer=format.renamed(memory.answer, known or own))

    def rejected_in(self, format: OutputFormat, input: str, earlier: Turns) -> tuple[Output, ...]:
        """The input's rejected answers, when all verdicts have their tools named as in `format`."""
        alike = holding(self._reader.graded_alike(self._agent, input_key(input)), earlier)
        return _lesson(alike, format).rejected

    def misfits(self, seqs: Sequence[int]) -> list[Memory]:
        """The memories of these tasks whose answers the agent's format does not admit."""
        found = []
        for task in self._reader.tasks_at(seqs):
            if memory := _lesson(holding([task]), self._actions.format).memory:
                try:
                    self._actions.format.check(memory.answer)
                except Invalid:
                    found.append(memory)
        return found

    def source(self, tool: Note) -> Memory | None:
        """The task that a learnt tool fills with other values. An imported tool has its own."""
        noted = tool.noted
        if noted.task is None and noted.input and noted.routine:
            return Memory(tool.seq, tool.id, noted.input, Output.of(noted.routine.answer), tool.seq)
        return self.about(noted.input or "").memory

    def invalid_state(self, note: Note) -> str | None:
        """A note is "stale" if what it names is gone, and "replaced" if its source is."""
        noted = note.noted
        if not self._names.issuperset(noted.mentions):
            return "stale"
        if noted.author == "owner" or noted.input is None:
            return None
        if noted.task is None:  # it was imported
            overruled = noted.routine and _overrules(self.about(noted.input), noted.routine)
            return "replaced" if overruled else None
        if noted.rests_on is None:  # it was drawn from a rejection
            return None if self.about(noted.input).rejected else "replaced"
        if not (memory := self.about(noted.input).memory):
            gone = self._learnt(noted.input).memory
            return "stale" if gone and self.state(gone) == "stale" else "replaced"
        stands = self._has_answer(memory, noted.rests_on) and self.memories([memory.seq])[0]
        return None if stands else "replaced"

    def forget(self, alike: Sequence[Task]) -> None:
        for task in alike:
            self._by_key.pop(task.key, None)
            self.unapplied.forget(task.key)
            self._by_task.pop(task.seq, None)
        if any(task.id in self._sources for task in alike):
            self.forget_all()

    def forget_all(self) -> None:
        self._by_key.clear()
        self._by_task.clear()
        self._names = self._actions.names()

    def _learnt(self, input: str, earlier: Turns = ()) -> Lesson:
        alike = self._reader.graded_alike(self._agent, input_key(input))
        return _lesson(holding(alike, earlier), self._actions.format)

    def _has_answer(self, memory: Memory, logged: int) -> bool:
        """Whether a logged fingerprint is that of the answer, also under a former label."""
        if memory.fingerprint == logged:
            return True
        answers = {memory.answer}
        for old, new in self._reader.label_renames(self._agent):
            answers |= {relabelled(one, new, old) for one in answers}
        return logged in map(fingerprint, answers)

    def _is_grounded(self, memory: Memory) -> bool:
        """Whether all the verified tasks that an invented one was made from still stand."""
        for id, logged in memory.invention.sources.items() if memory.invention else ():
            self._sources.add(id)
            task = self._reader.task(self._agent, id)
            source = task and self.about(task.input).memory
            if not source or not self._has_answer(source, logged):
                return False
        return True

    def as_declared(self, memory: Memory) -> Memory:
        """A memory that was read from the log, with its tools named as the agent declares them."""
        format = self._actions.format
        if format.renamed(memory.answer, tools_in(memory.answer)) == memory.answer:
            return memory
        task = self._reader.task(self._agent, memory.task)
        known = _offered_to(task) if task else ()
        return replace(memory, answer=format.renamed(memory.answer, known))

    def _fits(self, memory: Memory) -> bool:
        try:
            self._actions.check(self.as_declared(memory))
        except Invalid as error:
            log.debug("a memory is stale", agent=self._agent, memory=memory.id, cause=error)
            return False
        return True


def _offered_to(task: Task) -> list[str]:
    return [*map(name_of, task.framing.tools if task.framing else ())]


def _lesson(tasks: Iterable[Task], format: OutputFormat) -> Lesson:
    """As `lesson`, with each tool under the prefix that it has in the format."""

    def renamed(task: Task) -> Task:
        known, episode = _offered_to(task), task.episode
        if episode and episode.output:
            episode = episode.model_copy(update={"output": format.renamed(episode.output, known)})
        expected, upstream = (
            a and format.renamed(a, known) for a in (task.expected, task.upstream)
        )
        return replace(task, episode=episode, expected=expected, upstream=upstream)

    has_tools = isinstance(format, ToolCallFormat | TextOrCallFormat)
    return lesson(map(renamed, tasks) if has_tools else tasks)


def _overrules(known: Lesson, tool: AnswerTemplate) -> bool:
    if not (memory := known.memory):
        return bool(known.rejected) if tool.calls else tool.answer in known.rejected
    if tool.calls:
        return memory.corrected or tuple(step.call for step in memory.calls) != tool.calls
    return memory.answer != tool.answer
