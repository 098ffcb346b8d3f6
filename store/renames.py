"""Reads logged events under today's names. The stored ones keep the names of their time."""

import re
from collections.abc import Iterable
from typing import Any

from habitd.store import events
from habitd.store.events import Event, Noted, Renamed
from habitd.store.outputs import Calls, Output, Text
from habitd.store.wording import fold, is_unspaced, words

LOGGED = "SELECT seq, body, version FROM events JOIN payloads USING (seq) WHERE kind = 'rename'"
OWNER = (
    "coalesce((SELECT r.agent FROM renames r WHERE r.what = 'agent' AND r.old = events.agent"
    " AND r.seq > events.seq ORDER BY r.seq LIMIT 1), events.agent)"
)
"""SQL for today's name of the agent of a row of `events`."""


class Renames:
    def __init__(self, logged: Iterable[Any]) -> None:
        """Takes the rows of `LOGGED`."""
        parsed = ((seq, events.parse(body, version)) for seq, body, version in sorted(logged))
        self._renames = [(seq, one) for seq, one in parsed if isinstance(one, Renamed)]

    def read(self, seq: int, body: str, version: int) -> Event:
        """A stored event, with each later rename applied."""
        event = events.parse(body, version)
        for at, rename in self._renames:
            if at > seq and rename.what == "agent" and event.agent == rename.old:
                event = event.model_copy(update={"agent": rename.new})
            elif at > seq and rename.what == "label" and event.agent == rename.agent:
                event = event.model_copy(update=_changes(event, rename.old, rename.new))
        return event


def relabelled(answer: Output, old: str, new: str) -> Output:
    """The answer with the label, or the tool, `new` in place of `old`."""
    if isinstance(answer, Calls):
        calls = (c.model_copy(update={"tool": new}) if c.tool == old else c for c in answer.calls)
        return Calls(tuple(calls))
    return Text(new) if answer.value == old else answer


def _changes(event: Event, old: str, new: str) -> dict[str, object]:
    match event:
        case events.Imported() | events.Invented() | events.Graded() if event.expected:
            return {"expected": relabelled(event.expected, old, new)}
        case events.Answered() | events.Continued() | events.Audited() if event.output:
            return {"output": relabelled(event.output, old, new)}
        case events.Asked() if event.framing:
            rejected = tuple(relabelled(one, old, new) for one in event.framing.rejected)
            return {"framing": event.framing.model_copy(update={"rejected": rejected})}
        case Noted():
            return _note_changes(event, old, new)
    return {}


def _note_changes(note: Noted, old: str, new: str) -> dict[str, object]:
    """The cue and the phrase stay, as they are the words of tasks."""
    names = {*note.mentions, old}
    mentions = tuple(sorted({new if name == old else name for name in note.mentions}))
    changes: dict[str, object] = {"mentions": mentions}
    if note.routine and (answer := note.routine.answer):
        if (renamed := relabelled(answer, old, new)) != answer:
            changes["routine"] = note.routine.model_copy(update={"answer": renamed})
            changes["text"] = note.text.replace(old, new, 1)
    elif note.advice:
        if old in note.mentions or note.advice in (f"write {old}", f"{old} was wrong"):
            changes["advice"] = advice = _reworded(note.advice, names, old, new)
            changes["text"] = advice.join(note.text.rsplit(note.advice, 1))
    else:
        changes["text"] = _reworded(note.text, names, old, new)
    changes["rules"] = tuple(rule.renamed(old, new) for rule in note.rules)
    if note.stance:
        parts = note.stance.model_dump(include={"topic", "slot", "value"}, exclude_none=True)
        parts = {key: _reworded(text, names, old, fold(new)) for key, text in parts.items()}
        changes["stance"] = note.stance.model_copy(update=parts)
    return changes


def _reworded(text: str, names: set[str], old: str, new: str) -> str:
    """Replaces `old` where it stands as whole words, and not within a longer one of `names`."""

    def pattern(name: str) -> str:
        spelt = r"[\W_]*".join(map(re.escape, words(name)))
        either = f"{re.escape(name)}|{spelt}" if spelt else re.escape(name)
        return either if is_unspaced(name) else rf"(?<![\w-])(?:{either})(?![\w-])"

    longest_first = sorted(names, key=lambda name: (-len(name), name != old, name))
    return re.sub(
        "|".join(f"({pattern(name)})" for name in longest_first),
        lambda found: new if found[longest_first.index(old) + 1] else found[0],
        text,
        flags=re.IGNORECASE,
    )
