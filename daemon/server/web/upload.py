"""A file of examples from the page: checked, or imported. It is kept only for its request."""

import asyncio
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.requests import Request

from habitd.daemon.agent.agent import Agent
from habitd.daemon.server.app import Core
from habitd.daemon.tasks.formats import rows
from habitd.daemon.tasks.formats.columns import Columns
from habitd.daemon.tasks.formats.found import Found, Notices
from habitd.store.errors import HabitError, TooLarge

MOST_BYTES = 100_000_000
BATCH, PREVIEW, LISTED, MOST_COLUMNS = 100, 5, 100, 200


@dataclass(frozen=True)
class _ColumnsWithHeader(Columns):
    """Keeps the names of the columns that the reader met, for the owner to choose among."""

    header: dict[str, None] = field(default_factory=dict, compare=False)

    def complaint(self, header: Sequence[str]) -> str:
        self._keep(header)
        return super().complaint(header)

    def take(
        self, header: Sequence[str], notices: Notices
    ) -> tuple[dict[str, list[int]], list[int]]:
        self._keep(header)
        return super().take(header, notices)

    def _keep(self, header: Sequence[str]) -> None:
        named = [name for name in header if name.strip()]
        self.header.update(dict.fromkeys(named[: MOST_COLUMNS - len(self.header)]))


async def receive(core: Core, agent: Agent, request: Request) -> dict[str, Any]:
    """The body is the file, and the query says how to read it. Only `confirm` imports it."""
    asked = request.query_params
    columns = _ColumnsWithHeader(
        asked.getlist("input"), asked.get("expected"), asked.get("subject"), "fields" in asked
    )
    suffix = re.search(r"\.\w{1,8}\Z", asked.get("name", ""))
    core.folder.transit.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".upload-", dir=core.folder.transit) as folder:
        await _save(request, path := Path(folder, f"upload{suffix[0] if suffix else ''}"))
        try:
            read = await asyncio.to_thread(rows.read, path, None, columns, asked.get("encoding"))
        except HabitError as error:
            cause = str(error).replace(str(path), asked.get("name", "the file"))
            return {"columns": [*columns.header], "problem": cause}
    read = await asyncio.to_thread(read.for_output, agent.spec.output)
    report = await _import(core, agent, read, dry_run="confirm" not in asked)
    return {"columns": [*columns.header], **report}


async def _save(request: Request, path: Path) -> None:
    try:
        with path.open("wb") as file:
            async for chunk in request.stream():
                if file.tell() + len(chunk) > MOST_BYTES:
                    raise TooLarge(f"the page takes files of up to {MOST_BYTES // 10**6} MB")
                await asyncio.to_thread(file.write, chunk)
    except OSError as error:
        raise HabitError(f"the file could not be stored: {error.strerror}") from None


async def _import(core: Core, agent: Agent, read: rows.Rows, *, dry_run: bool) -> dict[str, Any]:
    imported, duplicates, taken, rejected = 0, 0, list[Found](), [*read.rejected]
    for batch in read.batches(BATCH):
        counts = await core.intake.examples(agent, [one.row for one in batch], dry_run=dry_run)
        imported, duplicates = imported + counts.imported, duplicates + counts.duplicates
        taken += [one for at, one in enumerate(batch) if at not in counts.errors]
        rejected += [batch[at].rejected(error) for at, error in counts.errors.items()]
        await asyncio.sleep(0)
        await agent.memory.current()
    rejected.sort(key=lambda one: one.line)
    return {
        "imported": imported,
        "duplicates": duplicates,
        "skipped": read.skipped,
        "rejected": len(rejected),
        "errors": [{"place": one.place, "error": one.fault} for one in rejected[:LISTED]],
        "notices": read.notices,
        "preview": [one.row for one in taken[:PREVIEW]],
    }
