"""Carrying what was taught over to the new name that the config gives an agent or a label."""

import asyncio
import shutil
from dataclasses import dataclass

import structlog

from habitd.daemon.agent.agent import AgentRegistry
from habitd.daemon.memory.projection import Projection
from habitd.daemon.server.erasure import Eraser
from habitd.daemon.text import shorten
from habitd.store import adapters
from habitd.store.errors import Conflict, HabitError, NotFound
from habitd.store.events import Event, Renamed, RolledBack
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader

logger = structlog.get_logger()

CONFIG_FIRST = "edit the config first, and reload the daemon if it runs"


@dataclass
class Renamer:
    """One commit decides a rename. The adapters' folder follows, at the next start if need be."""

    folder: Folder
    log: Log
    reader: Reader
    agents: AgentRegistry
    projection: Projection
    eraser: Eraser

    async def agent(self, old: str, new: str) -> int:
        """Returns the number of tasks that were carried over."""
        reader = self.reader
        if new not in self.agents:
            raise NotFound(f"the config has no agent {shorten(new)}: {CONFIG_FIRST}")
        if old in self.agents:
            raise Conflict(f"the config still has the agent {old}: {CONFIG_FIRST}")
        async with self.eraser.excluded({new}):
            await self.log.append()
            if old not in (known := reader.agents()):
                has = ", ".join(known) or "no agent"
                raise NotFound(f"the log has no agent {shorten(old)}: it has {has}")
            if any(reader.taught(new)) or reader.cycles.adapters(new):
                raise Conflict(f"{new} has experience of its own: choose another name")
            if id := reader.shared_id(old, new):
                raise Conflict(
                    f"{old} and {new} both have a task {shorten(id)}:"
                    f" erase one with `habitd forget --agent {new} --id ID`"
                )
            tasks = reader.counts(old).tasks
            shutil.rmtree(self.folder.adapters / new, ignore_errors=True)  # the log names none
            await self._commit(Renamed(agent=new, what="agent", old=old, new=new))
        return tasks

    async def label(self, name: str, old: str, new: str) -> tuple[int, list[str]]:
        """Returns the number of tasks with that label, and the adapters that were rolled back."""
        agent, old, new = self.agents[name], old.strip(), new.strip()
        if agent.spec.output not in ("label", "tool_call"):
            raise HabitError(f"{name} has no labels or tools: its output is {agent.spec.output}")
        if not new or old == new:
            raise HabitError("the new name must not be empty, or the same as the old one")
        declared = agent.format.descriptions()
        if declared and new not in declared:
            raise NotFound(f"{name} does not declare {shorten(new)}: {CONFIG_FIRST}")
        if old in declared:
            raise Conflict(f"{name} still declares {shorten(old)}: {CONFIG_FIRST}")
        async with self.eraser.excluded({name}):
            await self.log.append()
            tasks, notes = self.reader.labelled(name, old), agent.memory.catalogue.notes.values()
            if not (tasks or any(old in note.noted.mentions for note in notes)):
                raise NotFound(f"no task or note of {name} has {shorten(old)}")
            stale = _learnt_from(agent.adapters.all(None), {*tasks})
            rename = Renamed(agent=name, what="label", old=old, new=new, retrain=bool(stale))
            await self._commit(rename, *(RolledBack(agent=name, adapter=id) for id in stale))
        return len(tasks), stale

    def recover(self) -> None:
        """Moves the adapters of a renamed agent, unless they are in place."""
        if (rename := self.reader.last_agent_rename()) and rename[0] not in self.reader.agents():
            adapters.move(self.folder, *rename)

    async def _commit(self, rename: Renamed, *others: Event) -> None:
        async def commit() -> None:
            await self.log.append(*others, rename)
            self.recover()
            logger.info("renamed", agent=rename.agent, what=rename.what)

        await self.projection.catch_up()  # which also repairs LanceDB
        # Together: the memory then shuts out its readers at once, and queues behind the commit.
        load = self.agents[rename.agent].memory.load(self.projection)
        await asyncio.gather(self.projection.rename(rename, commit), load)


def _learnt_from(logged: list[adapters.Adapter], tasks: set[str]) -> list[str]:
    """The adapters that could serve, and were trained on these tasks or continue one that was."""
    learnt = set[str]()
    for one in logged:
        if one.trained.parent in learnt or not tasks.isdisjoint(one.trained.tasks):
            learnt.add(one.id)
    return [one.id for one in logged if one.id in learnt and one.state in ("promoted", "candidate")]
