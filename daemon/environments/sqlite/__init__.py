"""A private copy of the agent's database, so that practice holds no lock on the real one."""

import asyncio
import hashlib
import sqlite3
from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager, closing
from pathlib import Path

from habitd.daemon.config.agent import Setting
from habitd.daemon.config.section import Section
from habitd.daemon.environments.options import read_options
from habitd.daemon.environments.sqlite.questions import questions
from habitd.daemon.environments.sqlite.survey import survey
from habitd.daemon.outputs.metrics import MOST_ROWS
from habitd.daemon.outputs.sql import NO_ROWS, QUERY, Database
from habitd.daemon.tools.environment import Observation, Option, Profile
from habitd.daemon.tools.executor import Refused
from habitd.daemon.tools.sqlite import SqliteToolbox, tabulated
from habitd.store.errors import HabitError
from habitd.store.records import Call

MOST_BYTES = 2 * 10**9


class Copy:
    """The state is a hash of the last query's rows, so queries with the same result are equal."""

    def __init__(self, original: Path, copy: Path) -> None:
        self._original, self._copy, self._toolbox = original, copy, SqliteToolbox(copy)
        self._start: Observation | None = None
        self._found = set[str]()

    async def describe(self) -> Profile:
        tables = await asyncio.to_thread(Database(self._original).tables)
        lines = (f"{table}({', '.join(columns)})" for table, columns in tables.items())
        return Profile(text="\n".join(("An SQLite database:", *lines)), tools=SqliteToolbox.tools)

    async def reset(self, world: str) -> Observation:
        self._start, self._found = self._start or await asyncio.to_thread(self._prepare), set()
        return self._start

    async def step(self, call: Call) -> Observation:
        self._found = set()
        try:
            names, rows = await self._toolbox.rows(call, MOST_ROWS + 1)
        except Refused as error:
            return Observation(text=str(error), failed=True, options=())
        if len(rows) > MOST_ROWS or all(value is None for row in rows for value in row):
            text = f"more than {MOST_ROWS} rows" if len(rows) > MOST_ROWS else NO_ROWS
            return Observation(text=text, failed=True, options=())
        self._found = {hashlib.sha256(repr(sorted({*map(repr, rows)})).encode()).hexdigest()}
        return Observation(text=tabulated(names, rows), options=())

    async def check(self) -> Set[str]:
        return self._found

    def _prepare(self) -> Observation:
        if self._original.stat().st_size > MOST_BYTES:
            raise HabitError(f"{self._original} is too large to copy: the limit is 2 GB")
        with closing(sqlite3.connect(self._copy)) as copy:
            Database(self._original).copy_to(copy)
        options = (
            Option(call=Call(tool=QUERY, arguments={"sql": query}), wording=question)
            for question, query in questions(survey(Database(self._copy)))
        )
        return Observation(options=tuple(options))


@asynccontextmanager
async def open_copy(setting: Setting) -> AsyncIterator[Copy]:
    read_options(setting, Section)
    if not setting.database:
        raise HabitError("the agent has no `database`")
    yield Copy(setting.database, setting.scratch / "copy.sqlite")
