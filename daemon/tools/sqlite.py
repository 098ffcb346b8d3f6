"""The built-in toolbox: queries that only read, within a time limit."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from habitd.daemon.outputs.sql import NO_ROWS, QUERY, SECONDS, Database, Row
from habitd.daemon.tools.executor import Refused
from habitd.store.errors import HabitError
from habitd.store.records import Call, ToolSpec

MOST_ROWS = 20


class SqliteToolbox:
    tools = (
        ToolSpec(
            name=QUERY,
            description="Runs one SQLite SELECT.",
            parameters={"properties": {"sql": {"type": "string"}}, "required": ["sql"]},
            safe=True,
        ),
    )

    def __init__(self, path: Path) -> None:
        self._db = Database(path)
        # Not shared, as slow queries would fill the default pool that other agents' tasks need.
        self._pool = ThreadPoolExecutor(thread_name_prefix="sqlite")

    async def call(self, call: Call) -> str:
        return tabulated(*await self.rows(call, MOST_ROWS + 1))

    async def rows(self, call: Call, most: int) -> tuple[list[str], list[Row]]:
        query = str(call.arguments.get("sql"))
        try:
            return await asyncio.wrap_future(self._pool.submit(self._db.run, query, most, SECONDS))
        except HabitError as error:
            raise Refused(str(error).rpartition("SQLite says: ")[2]) from None


def tabulated(names: list[str], rows: list[Row]) -> str:
    if not rows:
        return NO_ROWS
    lines = [" | ".join(map(str, row)) for row in (names, *rows[:MOST_ROWS])]
    return "\n".join(lines + ["(and more rows)"] * (len(rows) > MOST_ROWS))
