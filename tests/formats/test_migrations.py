"""A folder, a backup and a job of format 1, before and after their upgrade."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest

from habitd.daemon.config.job import Example
from habitd.daemon.learning.knowledge import exchange
from habitd.daemon.tasks import curation
from habitd.store import events, views, wording
from habitd.store.backup import MANIFEST, back_up, entries, restore
from habitd.store.errors import HabitError
from habitd.store.folder import Folder, read_only
from habitd.store.log import Log
from habitd.store.migrations import FORMAT
from habitd.store.notes import Catalogue
from habitd.store.reader import Reader
from habitd.store.registry import AdapterRegistry
from habitd.store.verify import verify
from tests.formats.make import HERE
from tests.support.driving import add

OLD_NOTE = {"kind": "note", "agent": "a", "level": "tip", "author": "owner", "cue": ""}


@pytest.fixture
def old(tmp_path):
    return Folder(shutil.copytree(HERE / "1", tmp_path / "old"))


@pytest.fixture
def no_word_lists(monkeypatch):
    for name in ("_DENIALS", "_FILLERS", "_POINTING", "_LIKING", "_LOATHING"):
        monkeypatch.setattr(wording, name, set())


def dump(folder):
    with closing(read_only(folder.log)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], [*db.iterdump()]


def old_note(text, **fields):
    return events.parse(json.dumps(OLD_NOTE | {"text": text} | fields), 1)


def states(logged):
    catalogue = Catalogue()
    for seq, event in logged:
        catalogue.apply(seq, event)
    return [(n.noted.text, catalogue.standing(id).state) for id, n in catalogue.notes.items()]


async def test_a_migration_changes_no_event_and_gives_the_schema_of_a_new_log(old, tmp_path):
    before = [*entries(old)]
    async with Log.open(old), Log.open(new := Folder(tmp_path)):
        pass
    assert [*entries(old)] == before
    assert {entry["version"] for entry in before} == {1}
    assert verify(old).problems == []
    (format, migrated), (_, fresh) = dump(old), dump(new)
    assert format == FORMAT
    assert {line for line in migrated if not line.startswith("INSERT")} == {*fresh}


async def test_a_migration_that_fails_leaves_the_old_format_whole(old, monkeypatch):
    before, changes = dump(old), views.changes

    def fail_midway(seq, at, event):
        if seq > 50:
            raise sqlite3.OperationalError("database or disk is full")
        return changes(seq, at, event)

    monkeypatch.setattr(views, "changes", fail_midway)
    with pytest.raises(HabitError, match=r"cannot open the log.*disk is full"):
        async with Log.open(old):
            pass
    assert dump(old) == before


async def test_a_shortened_log_is_not_migrated(old):
    before = dump(old)
    old.head.write_text("9999 abc\n")
    with pytest.raises(HabitError, match="9999 were committed"):
        async with Log.open(old):
            pass
    assert dump(old) == before


def test_reading_needs_no_migration_and_makes_none(old, tmp_path):
    before = dump(old)
    assert verify(old).problems == []
    assert back_up(old, tmp_path / "b.zip").events == len([*entries(old)])
    with closing(Reader(old.log)) as reader:
        assert [task.id for task in reader.waiting("a", 9)] == ["waiting"]
        assert (reader.queued("a"), reader.unsent(9)) == (1, [])
        base = reader.cycles.promoted("a")[0][2]
        registry = AdapterRegistry("a", base, str, old, reader)
        assert registry.serving().adapter == "v1"  # as `doctor` asks
    assert dump(old) == before


async def test_an_old_backup_is_restored_in_the_current_format(old, tmp_path):
    back_up(old, saved := tmp_path / "b.zip")
    with zipfile.ZipFile(saved) as archive:
        assert json.loads(archive.read(MANIFEST)) == {"format": "habitd-backup", "version": 1}
    assert (await restore(saved, new := Folder(tmp_path / "new"), replace=False)).problems == []
    assert dump(new)[0] == FORMAT
    assert [*entries(new)] == [*entries(old)]


def test_a_note_in_an_old_job_loads_without_a_stance():
    memory = {"seq": 1, "task": "1", "input": "tea?", "answer": "yes"}
    notes = [{"seq": 2, "noted": OLD_NOTE | {"text": "I like tea"}}]
    [note] = Example.model_validate({"memory": memory, "notes": notes}).notes
    assert (note.noted.text, note.noted.stance) == ("I like tea", None)


@pytest.mark.parametrize(
    ("body", "version", "cause"),
    [("{}", 99, "upgrade habitd"), ("{}", 1, "damaged"), ("[]", 1, "damaged")],
)
def test_a_newer_or_damaged_event_is_refused(body, version, cause):
    with pytest.raises(ValueError, match=cause):
        events.parse(body, version)


def test_no_word_list_changes_what_old_notes_mean(no_word_lists):
    notes = [
        old_note("I like tea"),
        old_note("I hate tea."),
        old_note("Don't use Sie"),
        old_note("Always use Sie!"),
        old_note("This is billing", task="1", input="a refund"),
        old_note("This is not billing", task="2", input="a crash"),
        old_note("Never use Sie", author="agent"),
    ]
    found = [state for _, state in states(enumerate(notes))]
    assert found == ["retired", "live", "retired", "live", "live", "live", "live"]
    assert notes[1].stance == events.Stance(topic="i like tea", affirms=False, points_at_task=False)


async def test_no_word_list_changes_what_new_notes_mean(no_word_lists, tmp_path):
    folder = Folder(shutil.copytree(HERE / "2", tmp_path / "data"))
    async with Log.open(folder) as log:
        await log.rebuild_views()
    with closing(Reader(folder.log)) as reader:
        found = dict(states(reader.notes_since("a", 0)))
    assert found["Always sign with a name."] == "retired"
    assert found["Never sign with a name."] == "live"


async def test_an_added_edited_or_imported_note_logs_its_stance(core):
    agent, tea = core.agents["a"], await add(core, "I like tea")
    await curation.rewrite(agent, core.log, core.reader, tea, "I hate milk")
    rows = [{"level": "tip", "text": "Never do this"}]
    await exchange.import_notes(
        agent, core.log, [*rows, rows[0] | {"text": "Hm", "author": "agent"}]
    )
    logged = [e["payload"]["stance"] for e in entries(core.folder) if e["kind"] == "note"]
    assert [one and {k: v for k, v in one.items() if v is not None} for one in logged] == [
        {"topic": "i like tea", "affirms": True, "points_at_task": False},
        {"topic": "i like milk", "affirms": False, "points_at_task": False},
        {"topic": "this", "affirms": False, "points_at_task": True},
        None,
    ]
