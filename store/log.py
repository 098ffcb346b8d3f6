"""The one writer of the event log."""

import asyncio
import itertools
import json
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiosqlite

from habitd.store import chain, events, views
from habitd.store.errors import HabitError, Unavailable
from habitd.store.folder import Folder
from habitd.store.migrations import FORMAT
from habitd.store.redaction import redacted
from habitd.store.renames import LOGGED, OWNER, Renames

READERS_SECONDS = 30  # that a purge waits for other readers, such as a backup

_LISTED = "seq IN (SELECT value FROM json_each(?))"
_TOPIC = "coalesce(json_extract(body, '$.id'), json_extract(body, '$.topic'))"
# The events that share their rows in the views with the listed ones: of one task, or one topic.
_RELATED = (
    f"SELECT seq FROM events JOIN payloads USING (seq) WHERE {OWNER} = ? AND {_TOPIC} IN"
    f" (SELECT {_TOPIC} FROM payloads WHERE {_LISTED})"
)


class Commit:
    """Events that share a transaction. Awaiting a commit returns once they are durable."""

    def __init__(self) -> None:
        self.events: list[events.Event] = []
        self.outcome: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.shield(self.outcome).__await__()


class Log:
    """Commits whatever is waiting in one transaction, so that a burst shares one fsync."""

    def __init__(
        self,
        db: aiosqlite.Connection,
        folder: Folder,
        clock: Callable[[], float],
        redacts: Callable[[str], bool],
    ) -> None:
        self.head = chain.Head()
        self.problem: str | None = None
        self._db, self._folder, self._clock, self._redacts = db, folder, clock, redacts
        self._next: Commit | None = None
        self._writer: asyncio.Task[None] | None = None
        self._in_transaction = asyncio.Lock()
        self._grew = asyncio.Event()
        self._rewriting = False

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        folder: Folder,
        clock: Callable[[], float] = time.time,
        redacts: Callable[[str], bool] = lambda agent: False,
    ) -> AsyncIterator["Log"]:
        """Opens, creates or migrates the folder's log. The caller holds the folder's lock.

        The events of each agent for which `redacts` is true are stored without their secrets.
        """
        async with aiosqlite.connect(folder.log, isolation_level=None) as db:
            log = cls(db, folder, clock, redacts)
            try:
                await log._prepare()
            except (sqlite3.Error, ValueError) as error:
                raise HabitError(f"cannot open the log {folder.log}: {error}") from None
            try:
                yield log
            finally:
                if log._writer:
                    await log._writer

    def append(self, *batch: events.Event) -> Commit:
        """Queues events, which fixes their order. With none, the commit awaits earlier appends."""
        self._next = self._next or Commit()
        self._next.events += [redacted(e) if self._redacts(e.agent) else e for e in batch]
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._drain())
        return self._next

    async def beyond(self, seq: int) -> None:
        """Waits until the log has grown past `seq`."""
        while self.head.seq <= seq:
            await self._grew.wait()

    async def rebuild_views(self) -> None:
        async with self._transaction():
            await self._replay_all()

    async def purge(self, erasures: Sequence[events.Erased]) -> None:
        """Rewrites the database, which may still hold deleted text between its rows."""
        self._rewriting = True
        try:
            async with self._in_transaction:
                await self._db.execute("VACUUM")
            await self.checkpoint()
        except sqlite3.Error as error:
            raise Unavailable(f"cannot rewrite the log: {error}") from None
        finally:
            self._rewriting = False
        await self.append(*(events.Purged(agent=a) for a in {one.agent for one in erasures}))

    async def checkpoint(self) -> None:
        """Empties the write-ahead file."""
        deadline = time.monotonic() + READERS_SECONDS
        while True:
            async with self._in_transaction:
                [(busy, *_)] = await self._db.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
            if not busy:
                return
            if time.monotonic() > deadline:
                raise Unavailable("another program is reading the log, and holds its old pages")
            await asyncio.sleep(0.2)

    async def pulse(self) -> None:
        """Returns if the writer's thread is alive. After a failure, tries to write again."""
        if self.problem:
            with suppress(sqlite3.Error):
                async with self._transaction():
                    await self._db.execute("CREATE TABLE probe AS SELECT zeroblob(300000)")
                    await self._db.execute("DROP TABLE probe")
                self.problem = None
        elif not self._rewriting:  # VACUUM occupies the thread for long
            await self._db.execute_fetchall("SELECT 1")

    async def _prepare(self) -> None:
        """Migrates an older log. All pending migrations and one replay share a transaction.

        A replay needs the current tables, so it cannot run between two migrations.
        """
        db, path = self._db, self._folder.log
        [(found,)] = await db.execute_fetchall("PRAGMA user_version")
        if found > FORMAT:
            raise HabitError(f"{path} has format {found}, newer than {FORMAT}: upgrade habitd")
        await db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA secure_delete = ON; PRAGMA recursive_triggers = ON;"
            "PRAGMA journal_size_limit = 8388608; PRAGMA busy_timeout = 1000;"
        )
        if found < FORMAT:  # after an error, closing the connection rolls this back
            await db.executescript(f"BEGIN; {views.schema(found)} PRAGMA user_version = {FORMAT};")
            await self._replay_all()
        last = await db.execute_fetchall("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1")
        self.head = chain.Head(*next(iter(last), ()))
        recorded = chain.recorded_head(self._folder.head)
        if recorded.seq > self.head.seq:
            raise HabitError(
                f"the log ends at event {self.head.seq}, but {recorded.seq} were committed. "
                f"Restore a backup, or delete {self._folder.head} to accept the loss"
            )
        await db.commit()

    async def _replay_all(self) -> None:
        await self._execute((f"DELETE FROM {table}", ()) for table in views.TABLES)
        await self._replay(views.REPLAY)

    async def _erase(self, erasure: events.Erased) -> None:
        """Deletes the payloads, and leaves the views as a replay of the whole log would."""
        gone = json.dumps(erasure.events)
        related = await self._db.execute_fetchall(_RELATED, (erasure.agent, gone))
        stale = json.dumps([*erasure.events, *(seq for (seq,) in related)])
        await self._execute((f"DELETE FROM {t} WHERE {_LISTED}", (stale,)) for t in views.TABLES)
        await self._db.execute(f"DELETE FROM payloads WHERE {_LISTED}", (gone,))
        query = "SELECT seq, at, body, version FROM events JOIN payloads USING (seq)"
        await self._replay(f"{query} WHERE {_LISTED} ORDER BY seq", stale)

    async def _replay(self, query: str, *values: str) -> None:
        renames = Renames(await self._db.execute_fetchall(LOGGED))
        async with self._db.execute(query, values) as cursor:
            while rows := await cursor.fetchmany(1000):
                await self._execute(
                    change
                    for seq, at, body, version in rows
                    for change in views.changes(seq, at, renames.read(seq, body, version))
                )

    async def _drain(self) -> None:
        while commit := self._next:
            self._next = None
            try:
                await self._commit(commit.events)
            except Exception as error:
                self.problem = f"cannot write to the log, so nothing was stored: {error}"
                # Events queued meanwhile may depend on the lost ones, so they fail too.
                lost, self._next = (commit, self._next), None
                for one in filter(None, lost):
                    one.outcome.set_exception(Unavailable(self.problem))
            else:
                commit.outcome.set_result(None)
                self._grew.set()
                self._grew = asyncio.Event()

    async def _commit(self, batch: list[events.Event]) -> None:
        if not batch:
            return
        head, at = self.head, float(self._clock())
        envelopes: list[views.Statement] = []
        payloads: list[views.Statement] = []
        changes: list[views.Statement] = []
        for event in batch:
            salt, body = os.urandom(16), event.model_dump_json()
            digest = chain.payload_digest(salt, body.encode())
            envelope = (at, event.kind, events.VERSION, event.agent, digest)
            head = chain.extend(head, *envelope)
            row = (head.seq, *envelope, head.hash)
            envelopes.append(("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", row))
            payloads.append(("INSERT INTO payloads VALUES (?, ?, ?)", (head.seq, salt, body)))
            changes.extend(views.changes(head.seq, at, event))
        async with self._transaction():
            for erasure in (event for event in batch if isinstance(event, events.Erased)):
                await self._erase(erasure)
            await self._execute(envelopes + payloads + changes)
            if any(isinstance(event, events.Renamed) for event in batch):
                await self._replay_all()
        self.head, self.problem = head, None
        with suppress(OSError):  # the events are durable, and a head that lags is harmless
            chain.record_head(self._folder.head, head)

    async def _execute(self, statements: Iterable[views.Statement]) -> None:
        for sql, run in itertools.groupby(statements, key=lambda statement: statement[0]):
            await self._db.executemany(sql, [values for _, values in run])

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[None]:
        async with self._in_transaction:
            try:
                await self._db.execute("BEGIN IMMEDIATE")
                yield
                await self._db.commit()
            except BaseException:
                await self._db.rollback()
                raise
