"""An agent's memories on the page: pages of them, where each came from, and the owner's edits."""

from typing import Any

from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.payloads import EditAction, Name, NonBlank, Payload
from habitd.daemon.server.app import Core
from habitd.daemon.tasks import curation
from habitd.daemon.tasks.explain import MemoryInspector
from habitd.store.errors import HabitError
from habitd.store.experience import Task, lesson
from habitd.store.notes import Note
from habitd.store.reader import Reader

PAGE = 25


class Change(Payload):
    """An `action` on a memory, a note's new `text`, or with no `id` a new tip."""

    id: Name | None = None
    action: EditAction | None = None
    text: NonBlank | None = None


async def page(
    core: Core, agent: Agent, level: str | None, search: str | None, start: int, *, everything: bool
) -> dict[str, Any]:
    inspector, reader, end = MemoryInspector(agent, core.reader), core.reader, start + PAGE
    entries = await inspector.listing(level, search, everything=everything, limit=end + 1)
    rows = [
        {**entry, "origin": origin(curation.find(agent, reader, entry["id"]), reader)}
        for entry in entries[start:end]
    ]
    return {"total": None if entries[end:] else len(entries), "size": PAGE, "rows": rows}


def origin(source: Note | Task, reader: Reader) -> dict[str, Any]:
    """How and when a memory was made. For a correction, the answer that it replaced too."""
    if isinstance(source, Note):
        noted = source.noted
        how = "written" if noted.author == "agent" else "commented" if noted.task else "added"
        return {"how": how, "at": reader.logged_at(source.seq), "on": noted.input}
    memory, served = lesson([source]).memory, source.episode and source.episode.output
    since = memory.since if memory else source.seq
    if since == source.seq and not source.episode:
        how = "invented" if source.invention else "imported"
    elif memory and memory.upstream:
        how = "upstream"
    else:
        how = "approved" if memory and memory.answer == served else "corrected"
    replaced = served.value if served and how == "corrected" else None
    return {"how": how, "at": reader.logged_at(since), "instead_of": replaced}


async def change(core: Core, agent: Agent, asked: Change) -> None:
    """A note's new text is a new note in the old one's place, as the log never changes."""
    if asked.id and asked.action:
        return await curation.edit(agent, core.log, core.reader, asked.id, asked.action)
    await agent.memory.current()
    old = curation.find(agent, core.reader, asked.id) if asked.id else None
    if isinstance(old, Task):
        raise HabitError("an example is changed by feedback on its task")
    level = old.noted.level if old else "tip"
    if not asked.text or level == "tool":
        raise HabitError("a note needs `text`, and a learnt tool can only be retired")
    pinned = old and agent.memory.catalogue.standing(old.id).pinned
    id = await curation.add(agent, core.log, asked.text, level, instead_of=old)
    if pinned:
        await curation.edit(agent, core.log, core.reader, id, "pin")
    return None
