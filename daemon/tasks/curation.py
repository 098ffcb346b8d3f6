"""The owner's edits of memory: adding a note, pinning, retiring, restoring, undoing a grade."""

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import EditAction, NoteLevel
from habitd.daemon.fields import fields_of
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.comment import Reading, from_json, is_json, read
from habitd.daemon.text import shorten
from habitd.store.errors import Conflict, HabitError, NotFound, TooLarge
from habitd.store.events import Graded, MemoryEdited, Noted
from habitd.store.experience import Task, lesson, memory_seq
from habitd.store.log import Log
from habitd.store.notes import Note
from habitd.store.phrasing import stance_to_log
from habitd.store.reader import Reader
from habitd.store.rules import Rule, described

FIELDS_FROM = 20  # the latest examples, whose fields a rule may name


def case_of(agent: Agent, reader: Reader, task: str | None, input: str | None = None) -> Case:
    """What is known of the task that a note comments on, or with none, of the agent's inputs."""
    on = reader.task(agent.name, task) if task else None
    inputs = [one.input for one in reader.graded_before(agent.name, None, FIELDS_FROM)]
    input = on.input if on else input or ""
    return Case(
        format=agent.format,
        input=input,
        wrong=on.episode.output if on and on.episode else None,
        expected=on.expected if on else None,
        labels=agent.memory.known_labels(),
        fields={name for one in (input, *inputs) for name in fields_of(one)},
        judges_meaning=bool(agent.memory.checker.entailment),
    )


def owner_note(
    agent: Agent,
    text: str,
    level: NoteLevel,
    task: str | None,
    input: str | None,
    case: Case | None,
) -> Noted:
    """A comment is found by the input that it was made on, as well as by its own words.

    With a `case`, a tip is read as rules. Raises Invalid if it is a rule in JSON that is faulty.
    """
    reading = Reading()
    if case and level == "tip" and is_json(text):
        reading = Reading(from_json(text, case))
        text = described(reading.rules)
    elif case and level == "tip":
        reading = read(text, case)
    noted = Noted(
        agent=agent.name,
        level=level,
        author="owner",
        text=text.strip(),
        cue=f"{text}\n{input}" if input else text,
        task=task,
        input=input,
        stance=stance_to_log(text, input),
    )
    return with_rules(agent, noted, reading.rules, reading.rest)


def with_rules(
    agent: Agent, noted: Noted, rules: tuple[Rule, ...], rest: str | None = None
) -> Noted:
    named = agent.actions.mentioned(
        " ".join(filter(None, (rule.choice for rule in rules))) if rules else noted.text
    )
    return noted.model_copy(update={"rules": rules, "rest": rest, "mentions": named})


async def draft(
    agent: Agent, reader: Reader, text: str, level: NoteLevel, instead_of: Note | None = None
) -> Noted:
    """A note in another's place keeps that one's origin, by which it is recalled and erased."""
    await agent.memory.current()
    task, input = (instead_of.noted.task, instead_of.noted.input) if instead_of else (None, None)
    text = agent.as_stored(text)  # first, as a stance holds the words in a form of its own
    noted = owner_note(agent, text, level, task, input, case_of(agent, reader, task, input))
    if not (noted.rules or agent.prompter.pick_notes("", [Note(0, noted)])):
        most = agent.prompter.room("")
        raise TooLarge(f"the {level} does not fit the {most} tokens that a prompt has for memories")
    return agent.as_stored(noted)


async def add(agent: Agent, log: Log, reader: Reader, text: str, level: NoteLevel) -> str:
    """Returns the new note's id, or the id of a note that already says the same."""
    return await log_note(agent, log, await draft(agent, reader, text, level))


async def rewrite(agent: Agent, log: Log, reader: Reader, memory: str, text: str) -> str:
    """A note's new text is a new note in the old one's place, as the log never changes."""
    await agent.memory.current()
    if isinstance(old := find(agent, reader, memory), Task):
        raise HabitError("an example is changed by feedback on its task")
    if old.noted.level == "tool":
        raise HabitError("a learnt tool can only be retired")
    pinned = agent.memory.catalogue.standing(old.id).pinned
    noted = await draft(agent, reader, text, old.noted.level, old)
    retired = MemoryEdited(agent=agent.name, memory=old.id, action="retire")
    id = await log_note(agent, log, noted, retired)
    if pinned:
        await edit(agent, log, reader, id, "pin")
    return id


async def log_note(agent: Agent, log: Log, noted: Noted, *before: MemoryEdited) -> str:
    await log.append(*before, noted := agent.as_stored(noted))
    await agent.memory.current()
    catalogue = agent.memory.catalogue
    return catalogue.survivor(
        next(n.id for n in reversed(catalogue.notes.values()) if n.noted == noted)
    )


async def edit(agent: Agent, log: Log, reader: Reader, memory: str, action: EditAction) -> None:
    await agent.memory.current()
    found, knowledge = find(agent, reader, memory), agent.memory.knowledge()
    set_aside = isinstance(found, Note) and not knowledge.admits(memory, found.noted)
    live = agent.memory.catalogue.standing(memory).state == "live"
    if action == "restore" and live and not set_aside:
        raise Conflict(f"{memory} is not retired, merged or archived, so there is nothing to undo")
    await log.append(MemoryEdited(agent=agent.name, memory=memory, action=action))


async def withdraw_feedback(agent: Agent, log: Log, reader: Reader, id: str) -> None:
    """Makes a task as if it had never had feedback. An example keeps the answer that it came with.

    An adapter that has trained on the task stays as it is.
    """
    await log.append()  # feedback that is on its way is undone too
    if not (task := reader.task(agent.name, id)):
        raise NotFound(f"unknown id {shorten(id)}: {agent.name} has no such task")
    if task.feedback:
        await log.append(Graded(agent=agent.name, id=id, withdrawn=True))


def find(agent: Agent, reader: Reader, memory: str) -> Note | Task:
    """The note with this id, or the task of the trajectory with it."""
    if note := agent.memory.catalogue.notes.get(memory):
        return note
    for task in reader.tasks_at([memory_seq(memory)]):
        if task.agent == agent.name and (lesson([task]).memory or lesson([task]).rejected):
            return task
    raise NotFound(f"unknown memory {shorten(memory)}: `habitd memory list {agent.name}` has ids")
