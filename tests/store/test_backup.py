import asyncio
import json
import zipfile

import pytest

from habitd.daemon.agent.payloads import ForgetIn, TaskIn
from habitd.store.backup import MANIFEST, back_up, entries, restore
from habitd.store.errors import Conflict, HabitError
from habitd.store.folder import Folder
from tests.support.driving import ask, grade, teach, train


@pytest.fixture
async def saved(open_core, tmp_path):
    async with open_core() as core:
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        await train(core)
        await ask(core, "the code is xylophone", id="1", subject="s")
        await grade(core, "1", expected="kept")
        back_up(core.folder, tmp_path / "backup.zip")
    return tmp_path / "backup.zip"


def rewritten(source, change):
    with zipfile.ZipFile(source) as archive:
        members = change({name: archive.read(name) for name in archive.namelist()})
    with zipfile.ZipFile(source, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


async def test_another_folder_serves_the_same_memory_and_adapter(saved, open_core, tmp_path):
    assert saved.stat().st_mode & 0o077 == 0
    assert (await restore(saved, Folder(tmp_path / "other"), replace=False)).problems == []
    async with open_core(data_dir=tmp_path / "other") as core:
        assert (await ask(core, "the code is xylophone"))["output"] == "kept"
        assert (await ask(core, "something new"))["adapter"] == "v1"


async def test_a_backup_under_load_is_a_prefix_of_the_log(core, tmp_path):
    await ask(core, "first")
    copying = asyncio.create_task(asyncio.to_thread(back_up, core.folder, tmp_path / "b.zip"))
    while not copying.done():
        await ask(core, "more")
    await restore(tmp_path / "b.zip", other := Folder(tmp_path / "other"), replace=False)
    copied = [*entries(other)]
    assert len(copied) == copying.result().events >= 2
    assert copied == [*entries(core.folder)][: len(copied)]


async def test_a_log_is_replaced_only_on_request_and_its_erasures_stand(saved, open_core):
    async with open_core() as core:
        await core.eraser.forget(None, ForgetIn(subject="s", confirm=True))
        with pytest.raises(Conflict, match="another habitd process"):
            await restore(saved, core.folder, replace=True)
    with pytest.raises(Conflict, match="--replace"):
        await restore(saved, core.folder, replace=False)
    for _ in range(2):
        assert (await restore(saved, core.folder, replace=True)).problems == []
        files = [path for path in core.folder.root.rglob("*") if path.is_file()]
        assert not any(b"xylophone" in path.read_bytes() for path in files)
        good = core.folder.log.read_bytes()
        core.folder.log.write_bytes(b"damaged")
    core.folder.log.write_bytes(good)
    async with open_core() as core:
        assert core.reader.counts("a").tasks == 60


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m | {"log.sqlite": m["log.sqlite"].replace(b"kept", b"lost")}, "was changed"),
        (lambda m: m | {"log.sqlite": m["log.sqlite"][:9000]}, "damaged"),
        (lambda m: {MANIFEST: m[MANIFEST]}, "damaged"),
        (lambda m: {"notes.txt": "hello"}, "no backup of habitd"),
        (lambda m: m | {MANIFEST: json.dumps({"version": 99})}, "upgrade"),
    ],
)
async def test_a_bad_backup_changes_nothing(saved, tmp_path, change, cause):
    before = [*entries(folder := Folder(tmp_path / "data"))]
    rewritten(saved, change)
    with pytest.raises(HabitError, match=cause):
        await restore(saved, folder, replace=True)
    assert [*entries(folder)] == before


async def test_only_its_own_files_are_unpacked(saved, tmp_path):
    strays = ["../stray", "adapters/../../stray", "adapters/a/v1/adapter_model.bin"]
    rewritten(saved, lambda members: members | dict.fromkeys(strays, "x"))
    await restore(saved, Folder(tmp_path / "other"), replace=False)
    assert [*tmp_path.rglob("stray"), *tmp_path.rglob("*.bin")] == []


async def test_no_other_file_and_no_better_backup_is_overwritten(saved, tmp_path):
    folder, before = Folder(tmp_path / "data"), saved.read_bytes()
    (notes := tmp_path / "notes.txt").write_text("mine")
    (folder.adapters / "a" / "v1" / "adapter.gguf").unlink()
    for target, cause in [(notes, "no backup of habitd"), (saved, "last whole copy")]:
        with pytest.raises(HabitError, match=cause):
            back_up(folder, target)
    assert (notes.read_text(), saved.read_bytes()) == ("mine", before)
    assert "v1" in back_up(folder, tmp_path / "new.zip").problems[0]


async def test_a_waiting_task_with_side_effects_is_not_run_again(open_core, tmp_path):
    async with open_core() as core, core.workers.paused(core.agents):
        for agent in core.agents.values():
            await core.intake.task(agent, TaskIn(id="1", input="go")).durable
        back_up(core.folder, tmp_path / "b.zip")
    await restore(tmp_path / "b.zip", Folder(tmp_path / "other"), replace=False, acting=["a1"])
    async with open_core(data_dir=tmp_path / "other") as core:
        assert (await ask(core, "go", id="1"))["output"] == "no idea"
        assert "check whether it took effect" in (await ask(core, "go", "a1", id="1"))["error"]
