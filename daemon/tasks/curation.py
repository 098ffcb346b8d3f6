"""The owner's edits of memory: adding a note, pinning, retiring, restoring, undoing a grade."""

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import EditAction, NoteLevel
from habitd.daemon.text import shorten
from habitd.store.errors import Conflict, NotFound, TooLarge
from habitd.store.events import Asked, Graded, Imported, MemoryEdited, Noted
from habitd.store.experience import Task, lesson, memory_seq
from habitd.store.log import Log
from habitd.store.notes import Note
from habitd.store.phrasing import stance_to_log
from habitd.store.reader import Reader


def owner_note(
    agent: Agent, text: str, level: NoteLevel = "tip", on: Task | Asked | Imported | None = None
) -> Noted:
    """A comment is found by the task that it was made on, as well as by its own words."""
    return Noted(
        agent=agent.name,
        level=level,
        author="owner",
        text=text.strip(),
        cue=f"{text}\n{on.input}" if on else text,
        task=on and on.id,
        input=on and on.input,
        mentions=agent.actions.mentioned(text),
        stance=stance_to_log(text, on.input if on else None),
    )


async def add(
    agent: Agent, log: Log, text: str, level: NoteLevel, *, instead_of: Note | None = None
) -> str:
    """Returns the new note's id, or the id of a note that already says the same."""
    text = agent.as_stored(text)  # first, as a stance holds the words in a form of its own
    noted, retired = owner_note(agent, text, level), []
    if instead_of:  # the new note keeps the origin, by which it is recalled and erased
        origin = instead_of.noted.model_dump(include={"task", "input"})
        cue = f"{text}\n{origin['input']}" if origin["input"] else text
        stance = stance_to_log(text, origin["input"])
        noted = noted.model_copy(update=origin | {"cue": cue, "stance": stance})
        retired = [MemoryEdited(agent=agent.name, memory=instead_of.id, action="retire")]
    if not agent.prompter.pick_notes("", [Note(0, noted)]):
        most = agent.prompter.room("")
        raise TooLarge(f"the {level} does not fit the {most} tokens that a prompt has for memories")
    await log.append(*retired, noted := agent.as_stored(noted))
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
