"""One agent's rules in force: which of them hold for an input, and what that does to its recall."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from habitd.daemon.memory.notes import NoteIndex
from habitd.daemon.memory.recall import Offer, Recall
from habitd.daemon.outputs.base import OutputFormat
from habitd.daemon.rules import effects
from habitd.daemon.rules.conditions import Checker
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from habitd.store.knowledge import NO_KNOWLEDGE, Knowledge
from habitd.store.notes import Held, Note
from habitd.store.rules import Rule


class RuleBook:
    def __init__(self, notes: NoteIndex, format: OutputFormat, checker: Checker) -> None:
        self._notes, self._format, self._checker = notes, format, checker
        self.problem: str | None = None

    async def with_rules(self, recall: Recall, knowledge: Knowledge = NO_KNOWLEDGE) -> Recall:
        """The recall with the rules that hold, and without the examples that others explain.

        With no `knowledge`, the rules are only the owner's.
        """
        if not (notes := self._notes.with_rules(knowledge)):
            return recall
        return await asyncio.to_thread(self._with_rules, recall, notes)

    async def holding(self, input: str, since: int = 0) -> tuple[Held, ...]:
        """The rules that hold for an input and are newer than event `since`, the newest last."""
        notes = [note for note in self._notes.with_rules() if note.rank > since]
        return await asyncio.to_thread(self.holding_of, notes, input) if notes else ()

    def holding_of(self, notes: Sequence[Note], input: str) -> tuple[Held, ...]:
        """Blocks."""
        pairs = ((note, rule) for note in notes for rule in note.noted.rules)
        return tuple(Held(note, rule) for note, rule in pairs if self._holds(note, rule, input))

    async def explains(self, example: Memory) -> bool:
        """Whether an example owes its answer to an owner's rule, and so misleads elsewhere."""
        notes = self._notes.with_rules(NO_KNOWLEDGE)
        return bool(notes) and await asyncio.to_thread(self._came_of, notes, example)

    def _with_rules(self, recall: Recall, notes: Sequence[Note]) -> Recall:
        held = self.holding_of(notes, recall.input)
        idle = [note for note in notes if all(one.note is not note for one in held)]
        recall = recall.without([m.id for m in recall.neighbours if self._came_of(idle, m)])
        # What the owner has since said of this very input outranks a rule.
        if (taught := recall.lesson.verified) and not taught.invention:
            held = tuple(one for one in held if one.note.rank > taught.since)
        rests = (
            dict.fromkeys(one.note.rest for one in held) if effects.is_prose(self._format) else {}
        )
        offers = (*(Offer(rest, 1.0) for rest in rests if rest), *recall.offers)
        chosen = effects.choice((one.rule.then for one in held), self._format)
        return replace(
            recall, rules=held, offers=offers, out_of_scope=recall.out_of_scope and not chosen
        )

    def _came_of(self, notes: Sequence[Note], example: Memory) -> bool:
        """Whether the example prompted one of the rules, or has obeyed it since."""
        source = example.origin or example.input
        return any(
            rule.when
            and effects.shows(rule.then, example.answer, self._format)
            and self._holds(note, rule, source)
            for note in notes
            if note.noted.input == source or note.rank < example.since
            for rule in note.noted.rules
        )

    def _holds(self, note: Note, rule: Rule, input: str) -> bool:
        """A rule whose meaning cannot be judged does not hold, and is a `problem`."""
        try:
            return self._checker.holds(rule, input)
        except HabitError as error:
            self.problem = f"the rule {note.id} of {note.noted.agent} is not applied: {error}"
            return False
