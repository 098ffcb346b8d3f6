"""Finds the terms by which an erasure recognises text that was copied from its tasks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from pydantic import JsonValue

from habitd.store import events
from habitd.store.events import Event, TaskEvent
from habitd.store.experience import input_key
from habitd.store.marks import traced
from habitd.store.wording import COMMON, words

Walk = Callable[[int], Iterator[tuple[int, Event]]]
"""Yields an agent's events in order, from the given seq on."""


@dataclass
class Private:
    """The terms that only the erased tasks and notes brought."""

    given: set[str] = field(default_factory=set)  # by a sender or a tool
    said: set[str] = field(default_factory=set)  # by the model, in answer to those tasks
    learnt: set[str] = field(default_factory=set)  # said, and made a memory by a reward
    corrections: set[int] = field(default_factory=set)  # feedback that a chat turn of theirs gave

    def found_in(self, value: JsonValue) -> bool:
        """Whether the value has a term that could have reached it through memory."""
        return bool(self.given or self.learnt) and any(
            term in self.given or term in self.learnt for term in terms(value)
        )

    def discard(self, value: JsonValue, but: Collection[str] = ()) -> None:
        public = set(terms(value)).difference(but)
        self.given -= public
        self.said -= public
        self.learnt -= public

    def discard_said(self, value: JsonValue) -> None:
        """For what the model also says unprompted."""
        if self.said:
            self.said -= (public := set(terms(value)))
            self.learnt -= public


def private_terms(walk: Walk, seeds: Collection[int], vocabulary: str) -> Private:
    """The terms of the seeds and their tasks, except those that another sender also used."""
    first, sender = min(seeds), _Sender(seeds)
    for seq, event in walk(first):
        sender.read(seq, event)
    if sender.corrects:  # the tasks that it corrected came before it
        sender.find_corrections(walk(0))
    private, ids = sender.private(), sender.ids
    private.discard([vocabulary, *COMMON])
    answers = defaultdict[str | None, list[JsonValue]](list)  # by task
    for seq, event in walk(0):
        if not (private.given or private.said):
            break
        if isinstance(event, events.Asked | events.Imported) and sender.sent(event):
            ids.add(event.id)
        if seq in seeds or seq in private.corrections or (task := task_of(event)) in ids:
            continue
        if seq < first:
            private.discard(traced(event))
            continue
        match event:  # of later events, only what no model made, and what repeats no model
            case events.Asked() | events.Imported() | events.Observed():
                private.discard(traced(event))
            case events.Answered(output=output) if output:
                answers[task].append(output.value)
            case events.Graded():
                private.discard(event.expected.value if event.expected else None)
                if event.comment:
                    private.discard(event.comment, but={*terms(answers[task])})
            case events.Noted(author="owner"):
                private.discard(traced(event), but={*terms(answers[task])})
            case events.Stepped(step=step) if not step.failed and not step.acts:
                private.discard(step.result, but={*terms(step.call.arguments)})
    return private


def turns(task: events.Asked) -> Iterator[tuple[str, JsonValue]]:
    """The earlier messages that a chat request repeats, each with its answer or call."""
    if chat := task.framing:
        yield from chat.earlier
        yield from ((task.input, step.call.arguments) for step in chat.steps)


def task_of(event: Event) -> str | None:
    if isinstance(event, events.Noted):
        return event.task
    return event.id if isinstance(event, TaskEvent) else None


def terms(value: JsonValue) -> Iterator[str]:
    """Yields words, trigrams and whole values, since a secret may consist of common words."""
    if isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from terms(part)
    elif value is not None and not isinstance(value, bool) and (said := words(str(value))):
        yield from (*said, " ".join(said))
        yield from map(" ".join, zip(said, said[1:], said[2:], strict=False))


class _Sender:
    """Gathers the text of the seeds, and of all that was logged about their tasks."""

    def __init__(self, seeds: Collection[int]) -> None:
        self.ids = set[str]()
        self._seeds, self._private = seeds, Private()
        self._subjects, self._keys, self._rewarded = set[str](), set[str](), set[str]()
        self._answers: dict[str, JsonValue] = {}
        self.corrects = False  # whether a chat turn among the seeds rejected an answer

    def read(self, seq: int, event: Event) -> None:
        if seq in self._seeds and isinstance(event, TaskEvent):
            self.ids.add(event.id)
        if seq in self._seeds and isinstance(event, events.Asked | events.Imported):
            self._subjects.update(filter(None, [event.subject]))
            self._keys.add(input_key(event.input))
            if isinstance(event, events.Asked) and event.framing and event.framing.rejected:
                self.corrects = True
        if seq not in self._seeds and task_of(event) not in self.ids:
            return
        if isinstance(event, events.Answered):
            self._answers[event.id] = [event.output.value if event.output else None, event.partial]
        elif seq in self._seeds or not isinstance(event, events.Noted) or event.author == "owner":
            self._private.given.update(terms(traced(event)))
            if isinstance(event, events.Graded) and (event.reward or 0) > 0.5:
                self._rewarded.add(event.id)

    def private(self) -> Private:
        self._private.said.update(terms(self._answers))
        self._private.learnt.update(terms([self._answers.get(id) for id in self._rewarded]))
        return self._private

    def sent(self, task: events.Asked | events.Imported) -> bool:
        """Whether the task has one of the seeds' subjects, or may continue one of their chats."""
        earlier = turns(task) if isinstance(task, events.Asked) else ()
        return task.subject in self._subjects or any(input_key(m) in self._keys for m, _ in earlier)

    def find_corrections(self, log: Iterator[tuple[int, Event]]) -> None:
        """Finds the feedback that the seeds' chat turns gave on the tasks that they rejected.

        A turn's message became a comment on that task, or its answer became the right one.
        """
        keys, turns = dict[str, str](), list[tuple[events.Asked, set[str]]]()
        for seq, event in log:
            match event:
                case events.Asked(
                    framing=events.ChatContext(rejected=[_, *_], earlier=earlier)
                ) if seq in self._seeds:
                    before = {input_key(message) for message, _ in earlier[-1:]}
                    turns.append((event, {id for id, key in keys.items() if key in before}))
                case events.Graded(reward=0, id=id, expected=expected) if expected:
                    answers = (self._answers.get(turn.id) for turn, ids in turns if id in ids)
                    if [expected.value, None] in answers:
                        self._private.corrections.add(seq)
                case (
                    events.Graded(reward=0, id=id, comment=str(text))
                    | events.Noted(task=str(id), text=text)
                ):
                    if any(id in ids and text.strip() == turn.input.strip() for turn, ids in turns):
                        self._private.corrections.add(seq)
            if isinstance(event, events.Asked):
                keys[event.id] = input_key(event.input)
