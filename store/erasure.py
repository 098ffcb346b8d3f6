"""Finds the events to delete when tasks or notes are erased: those, and all derived from them.

Lineage cannot say whether an answer that was shown an erased memory repeats any of it. Such an
answer is erased only if it has words that came from the erased events alone. A later turn of a
chat holds the earlier ones in its own payload, so it is erased whole.

Tombstones are the hashes of erased tasks and notes, kept beside the log to survive a restore.
"""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import assert_never

from pydantic import JsonValue

from habitd.store import events
from habitd.store.events import Answered, Delivered, Erased, Event, Trained
from habitd.store.experience import input_key, memory_id
from habitd.store.folder import Folder, read_only, sync
from habitd.store.marks import traced
from habitd.store.outputs import Output
from habitd.store.quotes import Private, private_terms, task_of, terms, turns
from habitd.store.reader import ERASABLE
from habitd.store.renames import LOGGED, OWNER, Renames

QUOTED = "this answer was erased, as it repeated something that was to be forgotten"

_SEEDS = f"FROM events LEFT JOIN payloads USING (seq) WHERE {ERASABLE} AND body IS"
_EVENTS = (
    "SELECT seq, body, version FROM events JOIN payloads USING (seq)"
    f" WHERE {OWNER} = ? AND seq BETWEEN ? AND ? ORDER BY seq"
)


@dataclass
class Scope:
    """What an erasure deletes from one agent."""

    agent: str
    seeds: Collection[int]  # the events whose erasure was asked for
    events: set[int] = field(default_factory=set)
    tasks: set[str] = field(default_factory=set)
    invented: set[str] = field(default_factory=set)
    memories: set[str] = field(default_factory=set)
    rules: list[str] = field(default_factory=list)  # that go only because their task does
    answers: dict[str, Answered] = field(default_factory=dict)  # of tasks that stay
    adapters: dict[str, Trained] = field(default_factory=dict)
    jobs: list[str] = field(default_factory=list)  # exported, so their copies are out of reach
    unsent: set[str] = field(default_factory=set)  # tasks in `answers` that await delivery
    observations: int = 0
    unlearnt: int = 0  # how many of `answers` a reward had made into memories
    keys: set[str] = field(default_factory=set)
    kin: list[int] = field(default_factory=list)
    retrain: bool = False

    def describe(self) -> dict[str, JsonValue]:
        return {
            "tasks": [*sorted(self.tasks)],
            "observations": self.observations,
            "invented": len(self.invented),
            "memories": len(self.memories) + self.unlearnt,
            "answers": [*sorted(self.answers)],
            "adapters": [*self.adapters],
            "jobs": [*self.jobs],
            "events": len(self.events),
            "retrain": self.retrain,
        }

    def facts(self) -> list[Event]:
        """The events that commit this erasure, with text-free copies of its answers and adapters.

        Without the copies, a task would run again and an adapter's name would be reused.
        """
        about = {"agent": self.agent}
        facts: list[Event] = []
        for id, old in self.answers.items():
            bare = {"output": None, "confidence": 0, "adapter": old.adapter, "error": QUOTED}
            facts += [Answered(**about, id=id, **bare)]
            facts += [] if id in self.unsent else [Delivered(**about, id=id)]
        blank = {"tasks": (), "notes": (), "evolved": (), "report": dict[str, JsonValue]()}
        facts += [old.model_copy(update=blank) for old in self.adapters.values()]
        gone = {"events": sorted(self.events), "adapters": [*self.adapters], "kin": self.kin}
        return [*facts, Erased(**about, **gone, retrain=self.retrain)]


class Search:
    """Finds what erasing the `seeds` would delete, in a log that may grow meanwhile.

    Words of `vocabulary`, the config's text, are never private. Without `quotes`, no answer or
    chat turn goes for repeating the seeds.
    """

    def __init__(
        self,
        folder: Folder,
        agent: str,
        seeds: Collection[int],
        vocabulary: str = "",
        *,
        quotes: bool = True,
    ) -> None:
        self.done = 0.0  # the share of the log's readings, for a progress bar
        self._folder, self._agent, self._seeds = folder, agent, frozenset(seeds)
        self._vocabulary, self._quotes = vocabulary, quotes
        self._tracer: _Tracer | None = None
        self._read = 0  # the last event that the tracer has had

    def scope(self) -> Scope:
        """Blocking. A later call reads only the new events, unless they add text to the seeds."""
        with closing(read_only(self._folder.log)) as db:
            db.execute("BEGIN")
            [head] = db.execute("SELECT max(seq) FROM events").fetchone()
            readings, renames = count(), Renames(db.execute(LOGGED))

            def walk(start: int) -> Iterator[tuple[int, Event]]:
                reading = next(readings)
                for seq, body, version in db.execute(_EVENTS, (self._agent, start, head)):
                    self.done = min((reading + seq / head) / (3 if self._quotes else 1), 1)
                    yield seq, renames.read(seq, body, version)

            tracer = self._tracer
            if not tracer or any(tracer.adds_text(event) for _, event in walk(self._read + 1)):
                seeds = self._seeds
                private = private_terms(walk, seeds, self._vocabulary) if self._quotes else None
                tracer, self._read = _Tracer(Scope(self._agent, seeds), private), 0
            for seq, event in walk(self._read + 1):
                if tracer.goes(seq, event):
                    tracer.scope.events.add(seq)
            self._tracer, self._read = tracer, head
            _fill_from_views(db, tracer.scope)
        return tracer.scope


def update_tombstones(folder: Folder) -> set[str]:
    """Adds the log's erased hashes to the file, if the log is readable. Returns all in the file."""
    path, hashes = folder.tombstones, set[str]()
    known = set(path.read_text("ascii", "replace").split()) if path.exists() else set()
    with suppress(sqlite3.Error), closing(read_only(folder.log)) as db:
        hashes.update(hash for (hash,) in db.execute(f"SELECT hash {_SEEDS} NULL"))
    if hashes - known:
        (draft := path.with_suffix(".part")).write_text("\n".join(sorted(known | hashes)), "utf-8")
        sync(draft)
        draft.replace(path)
        sync(folder.root)
    return known | hashes


def not_yet_erased(folder: Folder, hashes: set[str]) -> dict[str, set[int]]:
    """The seqs, by agent, of events with these hashes whose payloads the log still holds."""
    found: dict[str, set[int]] = {}
    with closing(read_only(folder.log)) as db:
        for hash, agent, seq in db.execute(f"SELECT hash, {OWNER}, seq {_SEEDS} NOT NULL"):
            if hash in hashes:
                found.setdefault(agent, set()).add(seq)
    return found


class _Tracer:
    """Decides which events are erased. Needs them in order, as each derives from earlier ones."""

    def __init__(self, scope: Scope, private: Private | None) -> None:
        self.scope, self._private, self._quotes = scope, private or Private(), bool(private)
        self._erased = set[str]()  # tasks
        self._tainted = set[str]()  # tasks that are erased, or whose answers are
        self._tainted_memories: dict[str, Output | None] = {}  # with the answers that are erased
        self._labels = set[str]()  # erased right answers, which a label agent offers to the model
        self._keys: dict[str, str] = {}  # by task
        self._seqs: dict[str, int] = {}
        self._steps: dict[str, list[tuple[int, Event]]] = {}  # of tasks that are not yet answered

    def adds_text(self, event: Event) -> bool:
        return self._quotes and task_of(event) in self._erased and bool(traced(event))

    def goes(self, seq: int, event: Event) -> bool:
        scope = self.scope
        match event:
            case events.Asked() | events.Imported() | events.Invented():
                return self._erases_task(seq, event)
            case events.Observed():
                scope.observations += seq in scope.seeds
                return seq in scope.seeds
            case events.Continued() if event.id in scope.answers:
                return True
            case events.Stepped() if event.id not in self._erased:
                self._steps.setdefault(event.id, []).append((seq, event))
                return False
            case Answered() if event.id not in self._erased:
                return self._erases_answer(event)
            case Answered(route="upstream") | events.Audited() if event.id in self._erased:
                if event.output:
                    scope.memories.add(memory_id(self._seqs[event.id]))
                    self._labels.add(event.output.identity)
                return True
            case events.Audited():  # upstream may have been shown what is erased
                if goes := event.id in scope.answers or self._has_private_terms(event):
                    self._taint(event.id, event.output)
                return goes
            case events.Graded() if event.id in self._erased:
                if event.expected is not None or event.reward is not None:
                    scope.memories.add(memory_id(self._seqs[event.id]))
                self._labels.update([event.expected.identity] if event.expected else ())
                return True
            case events.Graded() if seq in self._private.corrections:
                self._taint(event.id, event.expected)
                return True
            case events.Graded() if event.id in scope.answers:
                return self._private.found_in(event.comment)
            case events.Noted() if self._erases_note(seq, event):
                scope.memories.add(memory_id(seq))
                if event.rules and event.author == "owner" and seq not in scope.seeds:
                    scope.rules.append(memory_id(seq))
                return True
            case events.MemoryEdited():
                return not scope.memories.isdisjoint({event.memory, event.into})
            case events.LookedUp():
                return not scope.memories.isdisjoint({event.memory, event.found})
            case events.Evolved():
                named = (*event.kept, *event.noise, *event.adopted, *event.waiting)
                return self._uses_erased(event.tasks, named)
            case events.Staged():
                return self._uses_erased(event.tasks, event.notes)
            case events.JobExported() if event.parent in scope.adapters or self._uses_erased(
                event.tasks, event.notes
            ):
                scope.jobs.append(event.job)
                return True
            case Trained() if event.parent in scope.adapters or self._uses_erased(
                event.tasks, (*event.notes, *event.evolved)
            ):
                scope.adapters[event.adapter] = event
                return True
            case events.CycleRan() | events.Practised() | events.EvolutionRan():
                return self._has_private_terms(event)
            case (
                events.Stepped()
                | Answered()
                | events.Continued()
                | events.Graded()
                | Delivered()
                | events.Credited()
                | events.Replayed()
            ):
                return event.id in self._erased
            case events.Noted() | events.JobExported() | Trained():
                return False
            case (  # no user text
                events.Reviewed()
                | events.Revised()
                | events.Judged()
                | events.ThresholdsFitted()
                | events.ConfidenceFitted()
                | events.RolledBack()
                | Erased()
                | events.Purged()
                | events.Renamed()
                | events.Routed()
                | events.Compared()
            ):
                return False
            case _:
                assert_never(event)

    def _erases_task(
        self, seq: int, task: events.Asked | events.Imported | events.Invented
    ) -> bool:
        scope = self.scope
        self._seqs[task.id], self._keys[task.id] = seq, input_key(task.input)
        if isinstance(task, events.Invented):
            # Exploration reuses the arguments of verified calls without recording their source.
            borrowed = bool(self._erased) and self._has_private_terms(task)
            if not (
                seq in scope.seeds or borrowed or self._uses_erased(task.invention.sources, ())
            ):
                return False
            scope.invented.add(task.id)
        elif seq in scope.seeds or (isinstance(task, events.Asked) and self._repeats_chat(task)):
            scope.tasks.add(task.id)
        else:
            return False
        if not isinstance(task, events.Asked):
            scope.memories.add(memory_id(seq))
            self._labels.add(task.expected.identity)
        scope.keys.add(self._keys[task.id])
        self._erased.add(task.id)
        self._tainted.add(task.id)
        return True

    def _repeats_chat(self, task: events.Asked) -> bool:
        """Whether the history has an erased turn, and not just another's turn that reads alike."""
        given, said = self._private.given, self._private.said
        for message, answer in turns(task) if self.scope.keys else ():
            if input_key(message) in self.scope.keys:
                if any(term in given or term in said for term in terms([message, answer])):
                    return True
            elif any(" " in term and term in given for term in terms(message)):  # as edited
                return True
        return False

    def _erases_answer(self, episode: Answered) -> bool:
        scope, steps, output = self.scope, self._steps.pop(episode.id, []), episode.output
        # Neighbours that were only offered still vote, and supply drafts for decoding.
        shown = self._uses_erased((), (*episode.picked, *episode.offered))
        shown = shown or not scope.events.isdisjoint(episode.observed)
        if not (
            shown
            or not scope.adapters.keys().isdisjoint({episode.adapter, episode.encoder})
            or (output and output.identity in self._labels)
        ):
            self._private.discard_said(output.value if output else None)
            return False
        texts = (episode, *(step for _, step in steps))
        if not (self._is_copy(episode) or any(map(self._has_private_terms, texts))):
            return False
        scope.answers[episode.id] = episode
        scope.events.update(seq for seq, _ in steps)
        self._taint(episode.id, output)
        return True

    def _is_copy(self, episode: Answered) -> bool:
        """Whether the answer is an erased one that was remembered, whatever its words are."""
        return (self._quotes and episode.route == "remembered") and any(
            memory in self.scope.memories or self._tainted_memories.get(memory) == episode.output
            for memory in episode.picked
        )

    def _taint(self, task: str, answer: Output | None) -> None:
        self._tainted.add(task)
        self._tainted_memories[memory_id(self._seqs[task])] = answer
        self.scope.keys.add(self._keys[task])

    def _erases_note(self, seq: int, note: events.Noted) -> bool:
        if seq in self.scope.seeds or seq in self._private.corrections or note.task in self._erased:
            return True
        if note.task is None:
            return False
        if note.author == "owner":
            return note.task in self.scope.answers and self._private.found_in(note.text)
        # A mentor merges the notes of several tasks into one.
        merged = bool(note.view and self._erased) and self._has_private_terms(note)
        return note.task in self._tainted or merged

    def _uses_erased(self, tasks: Collection[str], memories: Collection[str]) -> bool:
        held = (self.scope.memories, self._tainted_memories.keys())
        return not (self._tainted.isdisjoint(tasks) and all(s.isdisjoint(memories) for s in held))

    def _has_private_terms(self, event: Event) -> bool:
        return self._quotes and self._private.found_in(traced(event))


def _fill_from_views(db: sqlite3.Connection, scope: Scope) -> None:
    query = "SELECT seq FROM tasks WHERE agent = ? AND key = ? AND graded_seq IS NOT NULL"
    alike = (seq for key in scope.keys for (seq,) in db.execute(query, (scope.agent, key)))
    scope.kin = sorted(set(alike) - scope.events)
    query = "SELECT state, reward > 0.5 AND expected IS NULL FROM tasks WHERE agent = ? AND id = ?"
    scope.unsent, scope.unlearnt = set(), 0
    for id in scope.answers:
        state, learnt = db.execute(query, (scope.agent, id)).fetchone()
        scope.unsent.update([id] if state == "unsent" else ())
        scope.unlearnt += bool(learnt)
    query = "SELECT id FROM adapters WHERE agent = ? AND state IN ('promoted', 'candidate')"
    scope.retrain = any(id in scope.adapters for (id,) in db.execute(query, (scope.agent,)))
