"""Copies of a data folder: a zip file to restore from, and the log as plain JSON.

The zip file holds the log and the adapters that it names. The rest is derived.
"""

import json
import re
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from habitd.store import adapters, chain, erasure
from habitd.store.errors import Conflict, HabitError
from habitd.store.events import Answered
from habitd.store.folder import Folder, sync
from habitd.store.log import Log
from habitd.store.migrations import FORMAT
from habitd.store.reader import Reader
from habitd.store.verify import Findings, damaged_adapters, verify

MANIFEST, KIND = "habitd-backup.json", "habitd-backup"
NOT_RUN_AGAIN = "this task was waiting when a backup was made: check whether it took effect"

_ENVELOPE = ("seq", "at", "kind", "version", "agent", "hash")
_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]*"
_MEMBER = re.compile(
    rf"log\.sqlite|log\.head|adapters/{_NAME}/{_NAME}/({'|'.join(map(re.escape, adapters.FILES))})"
)


def back_up(folder: Folder, target: Path) -> Findings:
    """Zips the folder, even while a daemon runs. Only a verified copy replaces `target`."""
    folder.check_outside(target)
    if target.is_dir() or not target.absolute().parent.is_dir():
        raise HabitError(f"cannot write {target}: name a file in a folder that exists")
    if replacing := target.exists() and target.stat().st_size > 0:
        with _opened(target):  # so that no other file is overwritten
            pass
    with tempfile.TemporaryDirectory(prefix=".habitd-", dir=target.absolute().parent) as scratch:
        copy, draft = Folder(Path(scratch)), Path(scratch, "backup.zip")
        recorded = chain.recorded_head(folder.head)  # first, so that it is not ahead of the copy
        try:
            with closing(folder.read_log()) as live, closing(sqlite3.connect(copy.log)) as db:
                live.backup(db)
                [version] = db.execute("PRAGMA user_version").fetchone()
                named = db.execute("SELECT agent, id FROM adapters WHERE state != 'erased'")
                homes = [adapters.home(folder, *one) for one in named]
                faults = damaged_adapters(db, folder)
        except sqlite3.Error as error:
            raise HabitError(f"cannot copy the log {folder.log}: {error}") from None
        chain.record_head(copy.head, recorded)
        if (findings := verify(copy, files=False)).problems:
            raise HabitError(f"no backup was made: {findings.problems[0]}")
        if faults and replacing:
            raise HabitError(f"{target} stays, as it may be the last whole copy: {faults[0]}")
        draft.touch(mode=0o600)
        with zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
            archive.writestr(MANIFEST, json.dumps({"format": KIND, "version": version}))
            for path in (copy.log, copy.head):
                archive.write(path, path.name, zipfile.ZIP_DEFLATED)
            for path in (home / name for home in homes for name in adapters.FILES):
                if path.exists():
                    archive.write(path, path.relative_to(folder.root))
        sync(draft)
        draft.replace(target)
    sync(target.absolute().parent)
    return Findings(findings.events, faults)


async def restore(
    source: Path, folder: Folder, *, replace: bool, acting: Collection[str] = ()
) -> Findings:
    """Verifies a backup, then puts it in the folder. Returns any problems of its adapter files.

    `acting` names the agents with side effects, whose waiting tasks must not run again.
    """
    with _opened(source) as archive, folder.locked():
        folder.make_private()
        if _has_events(folder) and not replace:
            raise Conflict(f"{folder.root} has a log already: --replace puts this one in its place")
        staged = Folder(folder.scratch)
        shutil.rmtree(staged.root, ignore_errors=True)
        try:
            archive.extractall(staged.root, [n for n in archive.namelist() if _MEMBER.fullmatch(n)])
            if problems := verify(staged, files=False).problems:
                raise HabitError(f"{source} is damaged: {problems[0]}")
            await _bring_up_to_date(staged, erasure.update_tombstones(folder), acting)
            _put_in_place(staged, folder)
        finally:
            shutil.rmtree(staged.root, ignore_errors=True)
        return verify(folder)


def entries(folder: Folder) -> Iterator[dict[str, Any]]:
    """Yields one snapshot's events as stored, oldest first. An erased event has no payload."""
    query = f"SELECT {', '.join(_ENVELOPE)}, body FROM events LEFT JOIN payloads USING (seq)"
    try:
        with closing(folder.read_log()) as db:
            for *envelope, body in db.execute(f"{query} ORDER BY seq"):
                payload = {"payload": body and json.loads(body)}
                yield dict(zip(_ENVELOPE, envelope, strict=True)) | payload
    except (sqlite3.Error, ValueError) as error:
        raise HabitError(f"cannot read the log {folder.log}: {error}") from None


@contextmanager
def _opened(source: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source) as archive:
            if MANIFEST not in archive.namelist():
                raise zipfile.BadZipFile(f"it has no {MANIFEST}")
            match json.loads(archive.read(MANIFEST)):
                case {"version": int(version)} if version > FORMAT:
                    raise HabitError(f"{source} has format {version}, newer than {FORMAT}: upgrade")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise HabitError(f"{source} is damaged, or no backup of habitd: {error}") from None


def _has_events(folder: Folder) -> bool:
    """Whether a restore would lose events. A service makes an empty log at its first start."""
    try:
        with closing(Reader(folder.log)) as reader:
            return bool(reader.head_at(1).seq or chain.recorded_head(folder.head).seq)
    except sqlite3.Error:
        return folder.log.exists()


async def _bring_up_to_date(staged: Folder, erased: set[str], acting: Collection[str]) -> None:
    """Migrates the log, repeats later erasures, and fails waiting tasks that may have acted."""
    async with Log.open(staged) as log:
        for agent, seqs in erasure.not_yet_erased(staged, erased).items():
            await log.append(*erasure.Search(staged, agent, seqs).scope().facts())
        with closing(Reader(staged.log)) as reader:
            while tasks := [task for agent in acting for task in reader.waiting(agent, 1000)]:
                unknown = {"output": None, "confidence": 0, "error": NOT_RUN_AGAIN}
                await log.append(*(Answered(agent=t.agent, id=t.id, **unknown) for t in tasks))
            if unpurged := reader.unpurged():
                for agent in {one.agent for one in unpurged}:
                    adapters.keep_only(staged, agent, reader.cycles.adapters(agent))
                await log.purge(unpurged)
        await log.checkpoint()


def _put_in_place(staged: Folder, folder: Folder) -> None:
    """Moves the staged files in, the log last, so that an interrupted restore can be run again."""
    staged.adapters.mkdir(exist_ok=True)
    sync(staged.log, staged.adapters, *staged.adapters.rglob("*"))
    for derived in (folder.vectors, folder.prefixes, folder.jobs, folder.attempts, folder.adapters):
        shutil.rmtree(derived, ignore_errors=True)
    staged.adapters.rename(folder.adapters)
    for stale in (folder.head, *folder.root.glob(f"{folder.log.name}-*")):
        stale.unlink(missing_ok=True)
    staged.log.replace(folder.log)
    staged.head.replace(folder.head)
    sync(folder.root)
