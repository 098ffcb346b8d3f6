import asyncio
import itertools
import sqlite3
from contextlib import closing

import pytest

from habitd.store.errors import Conflict, HabitError, Unavailable
from habitd.store.events import Asked, Graded
from habitd.store.folder import Folder
from habitd.store.log import Log
from habitd.store.reader import Reader
from habitd.store.verify import verify


def asked(id, text="hello"):
    return Asked(agent="a", id=str(id), input=text)


async def fill(folder):
    async with Log.open(folder) as log:
        await log.append(asked(1), asked(2), Graded(agent="a", id="1", expected="hi"))


def run_sql(folder, script):
    with closing(sqlite3.connect(folder.log)) as db:
        db.executescript(script)


async def test_a_burst_shares_one_commit_and_keeps_its_order(folder):
    commits = itertools.count()
    async with Log.open(folder, clock=lambda: next(commits)) as log:
        await asyncio.gather(*(log.append(asked(n)) for n in range(100)))
    assert next(commits) == 1
    with closing(Reader(folder.log)) as reader:
        assert [reader.task("a", str(n)).seq for n in range(100)] == list(range(1, 101))


async def test_the_chain_goes_on_after_reopening(folder):
    await fill(folder)
    async with Log.open(folder) as log:
        await log.append(asked(3))
    findings = verify(folder)
    assert (findings.events, findings.problems) == (4, [])


async def test_a_cancelled_caller_does_not_take_others_with_it(folder):
    async with Log.open(folder) as log:
        first, second = asyncio.ensure_future(log.append(asked(1))), log.append(asked(2))
        await asyncio.sleep(0)
        first.cancel()
        await second
        assert log.head.seq == 2


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE events SET agent = 'b'",
        "DELETE FROM events WHERE seq = 3",
        "INSERT OR REPLACE INTO events VALUES (1, 0, 'task', 1, 'a', '', '')",
        "UPDATE payloads SET body = '{}'",
    ],
)
async def test_the_log_refuses_change(folder, change):
    await fill(folder)
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        run_sql(folder, change)


@pytest.mark.parametrize(
    ("damage", "finding"),
    [
        (
            "DROP TRIGGER payloads_never_change;"
            "UPDATE payloads SET body = replace(body, 'hello', 'hullo') WHERE seq = 2",
            "the payload of event 2 was changed",
        ),
        ("DELETE FROM payloads WHERE seq = 1", "the payload of event 1 is missing"),
        (
            "DROP TRIGGER events_never_change; UPDATE events SET at = 0 WHERE seq = 2",
            "the chain breaks at event 2",
        ),
        (
            "DROP TRIGGER events_never_leave; DELETE FROM events WHERE seq = 3",
            "the log ends at event 2, but 3 were committed",
        ),
        ("UPDATE tasks SET expected = NULL", "the tasks view differs from the log"),
    ],
)
async def test_verify_names_the_damage(folder, damage, finding):
    await fill(folder)
    run_sql(folder, damage)
    [problem] = verify(folder).problems
    assert finding in problem


async def test_rebuild_mends_the_views(folder):
    await fill(folder)
    run_sql(folder, "DELETE FROM tasks")
    async with Log.open(folder) as log:
        await log.rebuild_views()
    assert verify(folder).problems == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("DROP TRIGGER events_never_leave; DELETE FROM events WHERE seq = 3", "3 were committed"),
        ("PRAGMA user_version = 99", "upgrade habitd"),
    ],
)
async def test_a_shortened_or_newer_log_does_not_open(folder, damage, message):
    await fill(folder)
    run_sql(folder, damage)
    with pytest.raises(HabitError, match=message):
        await fill(folder)


async def test_a_full_disk_stores_nothing_and_says_so(folder):
    async with Log.open(folder) as log:
        await log.append(asked(1))
        await log._db.execute_fetchall("PRAGMA max_page_count = 1")
        with pytest.raises(Unavailable, match="full"):
            await log.append(asked(2), asked(3, "x" * 100_000))
        assert log.head.seq == 1
        await log._db.execute_fetchall("PRAGMA max_page_count = 100000")
        await log.append(asked(2))
        assert log.problem is None
    assert verify(folder).problems == []


def test_a_folder_admits_one_writer(folder):
    with pytest.raises(Conflict, match="another habitd process"), Folder(folder.root).locked():
        pass
