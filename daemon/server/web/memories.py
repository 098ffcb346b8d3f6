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


async def change(core: Core, agent: Agent, asked: Change) -> dict[str, str]:
    """Returns the id of the memory, which a new text changes."""
    if asked.id and asked.action:
        await curation.edit(agent, core.log, core.reader, asked.id, asked.action)
        return {"id": asked.id}
    if not asked.text:
        raise HabitError("a note needs `text`")
    if asked.id:
        return {"id": await curation.rewrite(agent, core.log, core.reader, asked.id, asked.text)}
    return {"id": await curation.add(agent, core.log, core.reader, asked.text, "tip")}
