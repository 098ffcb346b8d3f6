"""Knowledge as a file, for another agent, data folder or model."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import ConfigDict, Field, JsonValue

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import NonBlank, Payload, parse
from habitd.daemon.learning.knowledge.archive import is_known_to_help
from habitd.daemon.memory.templates import describe_template, generalise
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.comment import from_json
from habitd.daemon.text import to_json
from habitd.store.errors import HabitError, TooLarge
from habitd.store.events import MemoryEdited, Noted, Revised
from habitd.store.experience import Memory
from habitd.store.log import Log
from habitd.store.notes import Note
from habitd.store.outputs import Json, Output
from habitd.store.phrasing import stance_to_log
from habitd.store.records import Call, Step


class Entry(Payload):
    """A tool is the task that it was learnt from, and is learnt again on import."""

    model_config = ConfigDict(extra="ignore")

    level: Literal["tip", "skill", "tool"]
    author: Literal["owner", "agent"] = "owner"
    pinned: bool = False
    text: NonBlank | None = None
    input: NonBlank | None = None
    phrase: NonBlank | None = None
    advice: NonBlank | None = None
    mentions: list[str] = Field(default_factory=list)
    rules: list[JsonValue] = Field(default_factory=list)
    rest: NonBlank | None = None
    answer: JsonValue = None
    calls: list[Call] = Field(default_factory=list)


async def export_notes(agent: Agent) -> list[dict[str, Any]]:
    """The notes that the owner gave or that have helped, but no tool from an invented task.

    Archived notes are included, since other weights have not absorbed them.
    """
    memory = agent.memory
    await memory.current()
    notes = memory.catalogue.notes
    return [
        _entry(agent, note).model_dump(mode="json", exclude_defaults=True)
        # A merged one too, as it is found by a cue of its own.
        for note in sorted(notes.values(), key=lambda note: note.rank)
        if _is_exported(agent, notes[memory.catalogue.survivor(note.id)])
    ]


async def import_notes(
    agent: Agent, log: Log, rows: Sequence[Any], *, dry_run: bool = False
) -> dict[str, Any]:
    """Logs the new notes, and returns counts and errors. A note retired here stays retired."""
    memory, errors, entries = agent.memory, dict[int, str](), list[tuple[Entry, Noted]]()
    await memory.current()
    for place, row in enumerate(rows):
        try:
            entries.append((entry := parse(Entry, agent.as_stored(row)), _noted(agent, entry)))
        except HabitError as error:
            errors[place] = str(error)
    unknown = [noted for _, noted in entries if not memory.notes.twin(noted)]
    new = memory.notes.new(unknown)
    tally = {"imported": len(new), "duplicates": len(entries) - len(new), "errors": errors}
    if dry_run:
        return tally
    await log.append(*new)
    await memory.current()

    twins = [(entry, note) for entry, noted in entries if (note := memory.notes.twin(noted))]
    twins = [pair for pair in twins if memory.catalogue.standing(pair[1].id).state == "live"]
    guesses = {n.id for _, n in twins if n.noted.author == "agent" and n.noted.level != "tool"}
    pins = {n.id for entry, n in twins if entry.pinned and n.noted in new}
    if adopted := tuple(sorted(guesses - memory.versions.adopted)):
        adapter = agent.adapters.serving().adapter
        log.append(Revised(agent=agent.name, cause="import", adapter=adapter, adopted=adopted))
    edits = [MemoryEdited(agent=agent.name, memory=id, action="pin") for id in sorted(pins)]
    await log.append(*edits)
    return tally


def _is_exported(agent: Agent, note: Note) -> bool:
    if agent.memory.notes.state(note) != "live":
        return False
    if note.noted.level == "tool":  # elsewhere, nothing would say that nobody verified its task
        source = agent.memory.trajectories.source(note)
        return bool(source and not source.invention)
    pinned = agent.memory.catalogue.standing(note.id).pinned
    earned = is_known_to_help(agent, note, agent.memory.knowledge())
    return pinned or note.noted.author == "owner" or earned


def _entry(agent: Agent, note: Note) -> Entry:
    noted = note.noted
    fields = noted.model_dump(include={"level", "author", "text", "input", "phrase", "advice"})
    fields |= {"mentions": [*noted.mentions]}
    fields |= noted.model_dump(mode="json", include={"rules", "rest"})
    if noted.routine:
        fields |= {"answer": noted.routine.model_dump()["answer"], "calls": [*noted.routine.calls]}
    return Entry(**fields, pinned=agent.memory.catalogue.standing(note.id).pinned)


def _noted(agent: Agent, entry: Entry) -> Noted:
    fields = _tool(agent, entry) if entry.level == "tool" else _advice(entry)
    named = agent.actions.mentioned(fields.get("advice") or fields["text"])
    mentions = tuple(sorted({*entry.mentions, *named}))
    noted = Noted(
        agent=agent.name, level=entry.level, input=entry.input, mentions=mentions, **fields
    )
    if entry.rules and entry.level == "tip":
        case = Case(format=agent.format, judges_meaning=bool(agent.memory.checker.entailment))
        rules = from_json(to_json(entry.rules), case)
        return noted.model_copy(update={"rules": rules, "rest": entry.rest})
    in_prompt = entry.calls or entry.level != "tool"
    if in_prompt and not agent.prompter.pick_notes("", [Note(0, noted)]):
        raise TooLarge(f"the {entry.level} does not fit the room that a prompt has for memories")
    return noted


def _advice(entry: Entry) -> dict[str, Any]:
    if not entry.text:
        raise HabitError(f"a {entry.level} needs `text`")
    cue = entry.input or entry.text
    if entry.author == "owner" and entry.input:
        cue = f"{entry.text}\n{entry.input}"
    stance = stance_to_log(entry.text, entry.input) if entry.author == "owner" else None
    fields = {"cue": cue, "stance": stance}
    return entry.model_dump(include={"author", "text", "phrase", "advice"}) | fields


def _tool(agent: Agent, entry: Entry) -> dict[str, Any]:
    actions = agent.actions
    if not entry.input or not (entry.calls or entry.answer is not None):
        raise HabitError("a tool needs `input`, and `answer` or `calls`")
    actions.check_calls(entry.calls)
    answer = Json(None) if entry.calls else agent.format.check(Output.of(entry.answer))
    task = Memory(0, "", entry.input, answer, steps=tuple(Step(call=c) for c in entry.calls))
    if not (template := generalise(actions, task)):
        raise HabitError("it makes no tool: its answer or calls must quote a value of its input")
    cue, text = describe_template(actions, template, entry.input)
    return {"author": "agent", "cue": cue, "text": text, "routine": template}
