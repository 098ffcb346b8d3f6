"""Finds the events to delete when tasks or notes are erased: those, and all derived from them.

Lineage cannot say whether an answer that was shown an erased memory repeats any of it. Such an
answer is erased only if it has words that came from the erased events alone.

Tombstones are the hashes of erased tasks and notes, kept beside the log to survive a restore.
"""

import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import assert_never

from pydantic import JsonValue

from habitd.store import events, views
from habitd.store.events import Answered, Delivered, Erased, Event, TaskEvent, Trained
from habitd.store.experience import input_key, memory_id
from habitd.store.folder import Folder, read_only, sync
from habitd.store.marks import traced
from habitd.store.reader import ERASABLE
from habitd.store.wording import COMMON, words

QUOTED = "this answer was erased, as it repeated something that was to be forgotten"

_SEEDS = (
    "SELECT hash, agent, seq FROM events LEFT JOIN payloads USING (seq)"
    f" WHERE {ERASABLE} AND body IS {{}}"
)

_Walk = Callable[[], Iterator[tuple[int, Event]]]


@dataclass
class Scope:
    """What an erasure deletes from one agent."""

    agent: str
    seeds: Collection[int]  # the events whose erasure was asked for
    events: set[int] = field(default_factory=set)
    tasks: set[str] = field(default_factory=set)
    invented: set[str] = field(default_factory=set)
    memories: set[str] = field(default_factory=set)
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


def scope(
    folder: Folder, agent: str, seeds: Collection[int], vocabulary: str = "", *, quotes: bool = True
) -> Scope:
    """Reads the log (blocking), and returns what erasing the `seeds` would delete.

    Words of `vocabulary`, the config's text, are never private. Without `quotes`, only lineage
    counts.
    """
    with closing(read_only(folder.log)) as db:
        db.execute("BEGIN")

        def walk() -> Iterator[tuple[int, Event]]:
            rows = db.execute(views.REPLAY, (agent,))
            return ((seq, events.parse(body, version)) for seq, _, body, version in rows)

        found = Scope(agent, frozenset(seeds))
        tracer = _Tracer(found, _private_terms(walk, found.seeds, vocabulary) if quotes else set())
        for seq, event in walk():
            if tracer.goes(seq, event):
                found.events.add(seq)
        _fill_from_views(db, found)
    return found


def update_tombstones(folder: Folder) -> set[str]:
    """Adds the log's erased hashes to the file, if the log is readable. Returns all in the file."""
    path, hashes = folder.tombstones, set[str]()
    known = set(path.read_text("ascii", "replace").split()) if path.exists() else set()
    with suppress(sqlite3.Error), closing(read_only(folder.log)) as db:
        hashes.update(hash for hash, _, _ in db.execute(_SEEDS.format("NULL")))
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
        for hash, agent, seq in db.execute(_SEEDS.format("NOT NULL")):
            if hash in hashes:
                found.setdefault(agent, set()).add(seq)
    return found


class _Tracer:
    """Decides which events are erased. Needs them in order, as each derives from earlier ones."""

    def __init__(self, scope: Scope, private: set[str]) -> None:
        self._scope, self._private = scope, private
        self._erased = set[str]()  # tasks
        self._tainted = set[str]()  # tasks that are erased, or whose answers are
        self._tainted_memories = set[str]()  # memories of erased answers
        self._seqs: dict[str, int] = {}
        self._steps: dict[str, list[tuple[int, Event]]] = {}  # of tasks that are not yet answered

    def goes(self, seq: int, event: Event) -> bool:
        scope = self._scope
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
            case events.Graded() if event.id in self._erased:
                if event.expected is not None or event.reward is not None:
                    scope.memories.add(memory_id(self._seqs[event.id]))
                return True
            case events.Noted() if self._erases_note(seq, event):
                scope.memories.add(memory_id(seq))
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
            ):
                return False
            case _:
                assert_never(event)

    def _erases_task(
        self, seq: int, task: events.Asked | events.Imported | events.Invented
    ) -> bool:
        scope, self._seqs[task.id] = self._scope, seq
        if isinstance(task, events.Invented):
            # Exploration reuses the arguments of verified calls without recording their source.
            borrowed = bool(self._erased) and self._has_private_terms(task)
            if not (
                seq in scope.seeds or borrowed or self._uses_erased(task.invention.sources, ())
            ):
                return False
            scope.invented.add(task.id)
        elif seq in scope.seeds:
            scope.tasks.add(task.id)
        else:
            return False
        if not isinstance(task, events.Asked):
            scope.memories.add(memory_id(seq))
        scope.keys.add(input_key(task.input))
        self._erased.add(task.id)
        self._tainted.add(task.id)
        return True

    def _erases_answer(self, episode: Answered) -> bool:
        scope, steps = self._scope, self._steps.pop(episode.id, [])
        # Neighbours that were only offered still vote, and supply drafts for decoding.
        shown = self._uses_erased((), (*episode.picked, *episode.offered))
        shown = shown or not scope.events.isdisjoint(episode.observed)
        exposed = shown or episode.adapter in scope.adapters
        if not (
            exposed and any(map(self._has_private_terms, (episode, *(step for _, step in steps))))
        ):
            return False
        scope.answers[episode.id] = episode
        scope.events.update(seq for seq, _ in steps)
        self._tainted.add(episode.id)
        self._tainted_memories.add(memory_id(self._seqs[episode.id]))
        return True

    def _erases_note(self, seq: int, note: events.Noted) -> bool:
        if seq in self._scope.seeds or note.task in self._erased:
            return True
        if note.task is None:
            return False
        # A mentor merges the notes of several tasks into one.
        merged = bool(note.view and self._erased) and self._has_private_terms(note)
        return note.author == "agent" and (note.task in self._tainted or merged)

    def _uses_erased(self, tasks: Collection[str], memories: Collection[str]) -> bool:
        held = (self._scope.memories, self._tainted_memories)
        return not (self._tainted.isdisjoint(tasks) and all(s.isdisjoint(memories) for s in held))

    def _has_private_terms(self, event: Event) -> bool:
        return bool(self._private) and not self._private.isdisjoint(_terms(traced(event)))


def _private_terms(walk: _Walk, seeds: Collection[int], vocabulary: str) -> set[str]:
    """The terms of the seeds and their tasks, except those that another sender also used."""
    ids, subjects, private, first = set[str](), set[str](), set[str](), min(seeds)
    for seq, event in walk():
        if seq in seeds and isinstance(event, TaskEvent):
            ids.add(event.id)
            if isinstance(event, events.Asked | events.Imported) and event.subject is not None:
                subjects.add(event.subject)
        own = _task_of(event) in ids
        if seq in seeds or (own and isinstance(event, events.Stepped | events.Continued)):
            private.update(_terms(traced(event)))
        elif own:
            private.update(_terms(_external_text(event)))
    private.difference_update(_terms(vocabulary), COMMON)
    for seq, event in walk():
        if isinstance(event, events.Asked | events.Imported) and event.subject in subjects:
            ids.add(event.id)
        if seq not in seeds and _task_of(event) not in ids:
            private.difference_update(
                _terms(traced(event) if seq < first else _external_text(event))
            )
    return private


def _task_of(event: Event) -> str | None:
    if isinstance(event, events.Noted):
        return event.task
    return event.id if isinstance(event, TaskEvent) else None


def _external_text(event: Event) -> JsonValue:
    """The part of an event's text that no model made."""
    match event:
        case events.Asked() | events.Imported() | events.Graded() | events.Noted(author="owner"):
            return traced(event)
        case events.Observed():
            return event.text
        case events.Stepped() if not event.step.failed and not event.step.acts:
            return event.step.result
    return None


def _terms(value: JsonValue) -> Iterator[str]:
    """Yields words, trigrams and whole values, since a secret may consist of common words."""
    if isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _terms(part)
    elif value is not None and not isinstance(value, bool) and (said := words(str(value))):
        yield from (*said, " ".join(said))
        yield from map(" ".join, zip(said, said[1:], said[2:], strict=False))


def _fill_from_views(db: sqlite3.Connection, scope: Scope) -> None:
    query = "SELECT seq FROM tasks WHERE agent = ? AND key = ? AND graded_seq IS NOT NULL"
    alike = (seq for key in scope.keys for (seq,) in db.execute(query, (scope.agent, key)))
    scope.kin = sorted(set(alike) - scope.events)
    query = "SELECT state, reward > 0.5 AND expected IS NULL FROM tasks WHERE agent = ? AND id = ?"
    for id in scope.answers:
        state, learnt = db.execute(query, (scope.agent, id)).fetchone()
        scope.unsent.update([id] if state == "unsent" else ())
        scope.unlearnt += bool(learnt)
    query = "SELECT id FROM adapters WHERE agent = ? AND state IN ('promoted', 'candidate')"
    scope.retrain = any(id in scope.adapters for (id,) in db.execute(query, (scope.agent,)))
