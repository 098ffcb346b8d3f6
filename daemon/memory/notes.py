"""One agent's tips, skills and tools, and which of them bear on a task."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from habitd.daemon.memory.recall import RELEVANT, Offer
from habitd.daemon.memory.search import Keywords, Matrix
from habitd.daemon.memory.trajectories import Trajectories
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.rules.effects import is_prose
from habitd.daemon.rules.terms import content_stems
from habitd.daemon.text import unslug
from habitd.store.events import Noted
from habitd.store.experience import HoldoutFilter
from habitd.store.knowledge import Knowledge
from habitd.store.notes import Catalogue, Note
from habitd.store.vectors import Vector
from habitd.store.wording import fold, has_phrase, plain, term_hashes, variation

PER_LEVEL = 3
CLOSE = 0.55  # the relevance from which a task is like one that was commented on
TEMPLATES = 16  # tools that are tried on a task's values


class NoteIndex:
    """A merged note is still found by its own cue, and its survivor is offered in its place."""

    def __init__(
        self, catalogue: Catalogue, trajectories: Trajectories, actions: ActionSpace, width: int
    ) -> None:
        self._catalogue, self._trajectories, self._actions = catalogue, trajectories, actions
        self._notes: list[Note] = []
        self._rows: dict[str, int] = {}
        self._matrix, self._keywords = Matrix(width), Keywords()
        self._alike = defaultdict[tuple[str, str], list[Note]](list)
        self._values = defaultdict[tuple[str, str], list[tuple[str, Note]]](list)
        self._always: list[Note] = []

    def add(self, note: Note, vector: Vector) -> None:
        row = self._rows[note.id] = len(self._notes)
        self._notes.append(note)
        self._matrix.extend(vector[None])
        terms = term_hashes(note.noted.cue)
        self._keywords.extend(terms, np.full(len(terms), row))
        self._alike[_identity(note.noted)].append(note)
        for name, value in note.noted.routine.parameters.items() if note.noted.routine else ():
            self._values[parameter_kind(name), fold(value)].append((value, note))

    def refresh_always_shown(self) -> None:
        """Pinned notes always show, as do an owner's if few: a general rule resembles no task."""
        shown = (note for note in self._notes if not note.noted.rules)
        standings = [(note, self._catalogue.standing(note.id)) for note in shown]
        owners = [n for n, s in standings if s.state == "live" and n.noted.author == "owner"]
        self._always = [note for note, standing in standings if standing.pinned]
        general = [note for note in owners if not self._is_local(note)]
        self._always += general if len(owners) <= PER_LEVEL else []

    def vector(self, note: Note) -> Vector:
        return self._matrix[self._rows[note.id]]

    def new(self, notes: Sequence[Noted]) -> list[Noted]:
        """The notes that are no duplicates. Retired ones count, or each would be written again."""
        distinct = {_identity(noted): noted for noted in notes}
        return [
            noted
            for identity, noted in distinct.items()
            if all(map(self._trajectories.invalid_state, self._alike.get(identity, ())))
        ]

    def twin(self, noted: Noted) -> Note | None:
        return next(reversed(self._alike.get(_identity(noted), [])), None)

    def state(self, note: Note, knowledge: Knowledge | None = None) -> str:
        """Without `knowledge`, a note is live if it is so for any adapter."""
        state: str = self._catalogue.standing(note.id).state
        if state != "live":
            return state
        knowledge = knowledge or self._catalogue.versions.ever
        if not knowledge.admits(note.id, note.noted):
            state = "archived" if note.id in knowledge.archived else "candidate"
        return self._trajectories.invalid_state(note) or state

    def tips_and_skills(self) -> list[Note]:
        """The live tips and skills, oldest first."""
        notes = (n for n in self._notes if n.noted.level != "tool" and not n.noted.rules)
        return [note for note in notes if self.state(note) == "live"]

    def with_rules(self, knowledge: Knowledge | None = None) -> list[Note]:
        """The live notes that have rules, oldest first."""
        live = (
            note for note in self._catalogue.with_rules if self.state(note, knowledge) == "live"
        )
        return sorted(map(self._catalogue.in_force, live), key=lambda note: note.rank)

    def known_value(self, kind: str, folded: str, holdout: HoldoutFilter) -> str | None:
        """A parameter's value, spelt as in the task that a tool was learnt from."""
        found = self._values.get((kind, folded), ())
        return next((value for value, note in found if not note.hidden_from(holdout)), None)

    def search(self, text: str, vector: Vector) -> list[tuple[Note, float]]:
        """The relevant notes in any state, each with its relevance, the best first."""
        relevance_N = self._matrix.similarities(vector)
        for row, bonus in self._keywords.bonuses(text, len(self._notes)).items():
            relevance_N[row] += bonus
        rows = np.flatnonzero(relevance_N >= RELEVANT)
        rows = rows[np.argsort(-relevance_N[rows], kind="stable")]
        return [(self._notes[row], float(relevance_N[row])) for row in rows.tolist()]

    def recall(
        self,
        input: str,
        vector: Vector,
        holdout: HoldoutFilter,
        knowledge: Knowledge,
        *,
        written: bool,
    ) -> tuple[list[Offer], list[Note]]:
        """Notes for the prompt, and tools that may yield a worked example.

        Without `written`, the agent's own notes count only if they were adopted.
        """
        offers, templates, counts = dict[str, Offer](), list[Note](), Counter[str]()
        for note, relevance in self._found(input, vector, holdout):
            noted = note.noted
            template = bool(noted.routine and not noted.routine.calls)
            adopted = note.id in knowledge.adopted
            group = "adopted" if adopted else f"{noted.author} {noted.level}"
            group = "template" if template else group
            pinned = self._catalogue.standing(note.id).pinned
            full = counts[group] >= (TEMPLATES if template else PER_LEVEL) and not pinned
            if noted.rules:  # which are applied, and not shown
                continue
            if full or note.id in offers or not (written or adopted or noted.author == "owner"):
                continue
            if note.hidden_from(holdout) or self.state(note, knowledge) != "live":
                continue
            counts[group] += 1
            if template:
                templates.append(note)
            else:
                offers[note.id] = Offer(note, relevance, pinned, adopted)
        by_rank = sorted(
            offers.values(), key=lambda o: (not o.pinned, o.note.noted.author != "owner")
        )
        return _newer_read_first(input, by_rank), list({n.id: n for n in templates}.values())

    def _found(
        self, input: str, vector: Vector, holdout: HoldoutFilter
    ) -> Iterator[tuple[Note, float]]:
        for note, relevance in self.search(input, vector):
            if self._is_local(note) and not self._concerns(note, input, relevance):
                continue
            if not note.hidden_from(holdout) and has_phrase(input, note.noted.phrase or ""):
                yield self._catalogue.as_survivor(note), relevance
        yield from ((note, 0.0) for note in self._always if not note.noted.phrase)

    def _is_local(self, note: Note) -> bool:
        """Whether it is a comment on a task with one right answer. Elsewhere it only misleads."""
        noted = note.noted
        return noted.author == "owner" and bool(noted.input) and not is_prose(self._actions.format)

    def _concerns(self, comment: Note, input: str, relevance: float) -> bool:
        """By a word of the comment; or if its own task had none, by being close to that."""
        names = content_stems(" ".join(map(unslug, self._actions.names())))
        said = content_stems(comment.noted.text) - names
        if said & content_stems(input):
            return True
        return relevance >= CLOSE and said.isdisjoint(content_stems(comment.noted.input or ""))


def _newer_read_first(input: str, best_first: Sequence[Offer]) -> list[Offer]:
    """Orders the owner's notes that differ in one place, of which the task says nothing.

    They may conflict in a way that no word list knows. A small model then follows the one that it
    reads first, and the prompt lists the best note last.
    """
    ranked = list(best_first)
    owners = [n for n, o in enumerate(ranked) if o.note.noted.author == "owner" and not o.pinned]
    for above, below in combinations(owners, 2):
        one, other = ranked[above].note, ranked[below].note
        own = variation(one.noted.text, other.noted.text)
        if one.seq > other.seq and own and not any(has_phrase(input, part) for part in own):
            ranked[above], ranked[below] = ranked[below], ranked[above]
    return ranked


def _identity(noted: Noted) -> tuple[str, str]:
    return plain(noted.phrase or noted.cue), noted.text


def parameter_kind(parameter: str) -> str:
    return parameter.partition("#")[0]
