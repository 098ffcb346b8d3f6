"""Notes (tips, skills and tools) and the state of every memory, folded from the log's events."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from habitd.store.events import (
    Author,
    Event,
    Graded,
    LookedUp,
    MemoryEdited,
    Noted,
    Revised,
    Stance,
)
from habitd.store.experience import HoldoutFilter, memory_id, memory_seq, split_hash
from habitd.store.knowledge import Versions
from habitd.store.rules import Rule
from habitd.store.wording import plain


@dataclass(frozen=True)
class Note:
    seq: int
    noted: Noted

    @property
    def id(self) -> str:
        return memory_id(self.seq)

    @cached_property
    def draw(self) -> float | None:
        return None if self.noted.input is None else split_hash(self.noted.input)

    @property
    def rank(self) -> int:
        """The event from which it counts. A rule outranks older rules and examples.

        One that the agent found outranks nothing: it only stands for the examples.
        """
        return 0 if self.is_found_rule else self.noted.dated or self.seq

    @property
    def is_found_rule(self) -> bool:
        return self.noted.author == "agent" and bool(self.noted.rules)

    @property
    def is_guess(self) -> bool:
        """Whether it must prove itself: a tip of the agent's, or a skill in a mentor's words."""
        noted = self.noted
        free = noted.level == "skill" and not noted.phrase
        return noted.author == "agent" and (noted.level == "tip" or free)

    @property
    def rest(self) -> "Note | None":
        """The sentences that gave no rule, as a tip."""
        changes = {"text": self.noted.rest, "rules": (), "rest": None, "stance": None}
        return Note(self.seq, self.noted.model_copy(update=changes)) if self.noted.rest else None

    def hidden_from(self, holdout: HoldoutFilter) -> bool:
        return self.draw is not None and holdout.hides(self.draw)


@dataclass(frozen=True)
class Held:
    """A rule that holds for an input, with its note."""

    note: Note
    rule: Rule


@dataclass(frozen=True)
class Standing:
    state: Literal["live", "merged", "retired"] = "live"
    pinned: bool = False
    into: str | None = None  # the note that this one was merged into
    by: Author | None = None
    reason: str | None = None
    since: int = 0  # the event that set this state


class Catalogue:
    """An agent's notes and their states, computed from logged fields alone.

    An owner's note is merged with duplicates and retires its opposites here, not in the writer,
    so concurrent writes cannot leave both live.
    """

    def __init__(self) -> None:
        self.notes: dict[str, Note] = {}
        self.standings: dict[str, Standing] = {}  # a trajectory has one only after a `MemoryEdited`
        self.with_rules: list[Note] = []
        self._replacing: dict[tuple[str, int], list[str]] = defaultdict(list)  # by a note's rule
        self.look_ups: list[LookedUp] = []
        self.versions = Versions()
        self._by_topic: dict[str, list[tuple[Note, Stance]]] = defaultdict(list)
        self._by_slot: dict[str, list[tuple[Note, Stance]]] = defaultdict(list)
        self._comments: dict[str, list[Note]] = defaultdict(list)  # by task

    def standing(self, memory: str) -> Standing:
        return self.standings.get(memory, Standing())

    def survivor(self, memory: str) -> str:
        """The id at the end of a memory's chain of merges; its own if it was never merged."""
        while into := self.standing(memory).into:
            memory = into
        return memory

    def as_survivor(self, note: Note) -> Note:
        """The note's survivor, with the note's own content if that is tied to a phrase."""
        survivor = self.notes[self.survivor(note.id)]
        return Note(survivor.seq, note.noted) if note.noted.phrase else survivor

    def in_force(self, note: Note) -> Note:
        """The note without those of its rules that a live, newer one replaces."""
        if self.standing(note.id).pinned:
            return note
        kept = tuple(
            rule
            for place, rule in enumerate(note.noted.rules)
            if all(self.standing(id).state != "live" for id in self._replacing[note.id, place])
        )
        whole = len(kept) == len(note.noted.rules)
        return note if whole else Note(note.seq, note.noted.model_copy(update={"rules": kept}))

    def comment_on(self, task: str) -> Note | None:
        return next(reversed(self._comments.get(task, [])), None)

    def absorbed_by(self, memory: str) -> list[Note]:
        merged = (note for note in self.notes.values() if note.id != memory)
        return [note for note in merged if self.survivor(note.id) == memory]

    def apply(self, seq: int, event: Event) -> None:
        match event:
            case Noted():
                note = Note(seq, event)
                self.notes[note.id], self.standings[note.id] = note, Standing(since=seq)
                if event.dated:
                    self._retire_same_rank(note)
                if event.author == "owner":
                    self._replace_comment(note)
                if event.stance:
                    self._merge_or_retire(note, event.stance)
                    self._retire_other_values(note, event.stance)
                if event.rules:
                    self._replace_rules(note)
                    self.with_rules.append(note)
            case MemoryEdited():
                self.standings[event.memory] = self._standing_after(seq, event)
                if event.action in ("pin", "restore") and event.memory in self.notes:
                    self.versions.insist(event.memory, self.notes[event.memory].noted)
            case Graded(withdrawn=True):
                self._withdraw_comments(event.id, seq)
            case LookedUp():
                self.look_ups.append(event)
            case Revised():
                self.versions.apply(event)

    def _standing_after(self, seq: int, event: MemoryEdited) -> Standing:
        before = self.standing(event.memory)
        match event.action:
            case "unpin":
                return replace(before, pinned=False)
            case "pin" if before.state == "live":
                return replace(before, pinned=True)
            case "pin" | "restore":
                return Standing(pinned=before.pinned or event.action == "pin", since=seq)
            case _ if event.by == "agent" and (before.pinned or before.state != "live"):
                return before  # the owner changed the memory while the agent was deciding
            case "merge":
                return Standing("merged", False, event.into, event.by, event.reason, seq)
            case "retire":
                return Standing("retired", False, None, event.by, event.reason, seq)

    def _replace_comment(self, note: Note) -> None:
        if not (task := note.noted.task):
            return
        for earlier in reversed(self._comments[task]):
            before = self.standing(earlier.id)
            same = plain(earlier.noted.text) == plain(note.noted.text)
            old, new = ({rule.then.slot for rule in one.noted.rules} for one in (earlier, note))
            adds = old and new and old.isdisjoint(new)  # a further rule, on another matter
            if same or adds or before.pinned or before.state == "retired":
                continue
            reason = f"a later comment on its task replaced it: {note.id}"
            self._retire_comment(earlier, reason, note.seq)
        self._comments[task].append(note)

    def _withdraw_comments(self, task: str, seq: int) -> None:
        """Retires a task's comments, and brings back the notes that they retired."""
        own, gone = {comment.seq for comment in self._comments[task]}, set[int]()
        for comment in reversed(self._comments[task]):
            before = self.standing(comment.id)
            if not before.pinned and (before.state != "retired" or before.since in own):
                self._retire_comment(comment, "the feedback that it came with was undone", seq)
                gone.add(comment.seq)
        for id, standing in self.standings.items():
            if (
                standing.state == "retired"
                and standing.since in gone
                and memory_seq(id) not in gone
            ):
                self.standings[id] = Standing(since=self.notes[id].seq)

    def _retire_comment(self, comment: Note, reason: str, seq: int) -> None:
        if self.standing(comment.id).state == "live" and (twins := self.absorbed_by(comment.id)):
            heir = twins[0]  # the same words on other tasks still stand
            self.standings |= {n.id: replace(self.standing(n.id), into=heir.id) for n in twins}
            self.standings[heir.id] = Standing(since=heir.seq)
        self._retire(comment, reason, seq)

    def _merge_or_retire(self, note: Note, stance: Stance) -> None:
        for earlier, held in self._by_topic[stance.topic]:
            if (standing := self.standing(earlier.id)).state != "live":
                continue
            same = plain(earlier.noted.text) == plain(note.noted.text)
            repeats = same and earlier.noted.rules == note.noted.rules
            if (earlier.noted.rules or note.noted.rules) and not (
                repeats and self.with_rules[-1] is earlier
            ):
                continue  # rules replace each other by their own logic
            if same:
                twin = Standing("merged", False, earlier.id, "owner", "the same text", note.seq)
                self.standings[note.id] = twin
                continue
            # "This is not billing" leaves "this is billing" standing on another task.
            apart = earlier.draw != note.draw and stance.points_at_task
            if held.affirms != stance.affirms and not apart and not standing.pinned:
                self._retire(earlier, f"{note.id} says the opposite", note.seq)
        self._by_topic[stance.topic].append((note, stance))

    def _retire_other_values(self, note: Note, stance: Stance) -> None:
        if not stance.slot:
            return
        for earlier, held in self._by_slot[stance.slot]:
            standing = self.standing(earlier.id)
            if held.value != stance.value and standing.state == "live" and not standing.pinned:
                self._retire(earlier, f"{note.id} is newer, and says otherwise", note.seq)
        self._by_slot[stance.slot].append((note, stance))

    def _replace_rules(self, note: Note) -> None:
        """An older note is retired once none of its rules is left."""
        if self.standing(note.id).state != "live":
            return
        for earlier in (one for one in self.with_rules if one.rank < note.rank):
            for place, old in enumerate(earlier.noted.rules):
                if any(rule.replaces(old) for rule in note.noted.rules):
                    self._replacing[earlier.id, place].append(note.id)
            if self.standing(earlier.id).state == "live" and not self.in_force(earlier).noted.rules:
                self._retire(earlier, f"the newer rule {note.id} replaced it", note.seq)

    def _retire_same_rank(self, note: Note) -> None:
        for earlier in self.notes.values():
            if earlier.rank == note.rank and earlier is not note:
                self._retire(earlier, f"{note.id} took its place", note.seq)

    def _retire(self, note: Note, reason: str, seq: int) -> None:
        self.standings[note.id] = Standing("retired", by="owner", reason=reason, since=seq)
