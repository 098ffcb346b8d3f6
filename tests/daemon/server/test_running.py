"""Wrong clocks, crashes, rivals and rude clients."""

import asyncio
import shutil
import time
from contextlib import ExitStack

import pytest
from structlog.testing import capture_logs

from habitd.daemon.agent.payloads import TaskIn
from habitd.daemon.background import running
from habitd.daemon.cli import client
from habitd.daemon.cli.install import system_unit
from habitd.daemon.config.schema import Config, Retention
from habitd.daemon.server.app import Core
from habitd.store.backup import entries
from habitd.store.crashes import MOST_CRASHES, CrashGuard
from habitd.store.folder import Folder
from habitd.store.seeds import DAY
from habitd.store.verify import verify
from tests.support.driving import ask, eventually, grade, review, teach, train

MONTH = Retention(days=30)


async def ask_at(core, days, id):
    core.log._clock = lambda: time.time() + days * DAY
    await ask(core, f"task {id}", id=id)


async def test_a_large_expiry_waits_for_the_owner_and_is_logged(core):
    await ask_at(core, -400, "old")
    for n in range(9):
        await ask_at(core, 0, str(n))
    assert await core.eraser.expire(MONTH) == []
    assert "forget --expired" in core.warnings()[0]
    with capture_logs() as lines:
        done = await core.eraser.forget_expired(MONTH, confirm=True)
    assert (done["agents"]["a"]["tasks"], core.warnings()) == (["old"], [])
    assert [line["tasks"] for line in lines if line["event"] == "erased"] == [1]


@pytest.mark.parametrize(("days", "gone"), [((-1, -400, 0), []), ((400, -31, 0), ["0", "1"])])
async def test_a_misdated_task_counts_from_the_next_event(core, days, gone):
    for n, at in enumerate(days):
        await ask_at(core, at, str(n))
    assert [id for one in await core.eraser.expire(MONTH) for id in sorted(one.tasks)] == gone
    assert core.warnings() == []


async def test_a_task_that_keeps_killing_the_daemon_is_given_up_alone(open_core, models, tmp_path):
    async def hang():
        if "poison" in models.policy.last_prompt:
            reached.set()
            await asyncio.Event().wait()

    models.policy.before_answering, left = hang, tmp_path / "left"
    for _ in range(MOST_CRASHES):
        reached = asyncio.Event()
        async with open_core() as core:
            for id in ("poison", "innocent"):
                sent = core.intake.task(core.agents["a"], TaskIn(id=id, input=id))
            await sent.durable
            await reached.wait()
            shutil.copytree(
                core.folder.attempts, left, dirs_exist_ok=True
            )  # as a kill would leave it
        shutil.copytree(left, core.folder.attempts, dirs_exist_ok=True)
    async with open_core() as core:
        assert "died 4 times" in (await ask(core, "poison", id="poison"))["error"]
        assert (await ask(core, "innocent", id="innocent"))["output"] == "no idea"
        assert not core.warnings()
    assert not CrashGuard(core.folder.attempts).suspects("task-1")


async def test_a_command_that_loses_the_race_for_the_lock_waits(tmp_path, models, monkeypatch):
    config, real = Config(data_dir=tmp_path / "data"), Core.open
    with ExitStack() as rival:
        rivals = [Folder(config.data_dir).locked()]

        def open_late(config, **options):
            if rivals:
                rival.enter_context(rivals.pop())
                asyncio.get_running_loop().call_later(0.5, rival.close)
            return real(config, models.load, **options)

        monkeypatch.setattr(Core, "open", open_late)
        async with client.session(config) as opened:
            assert not opened.to_daemon


@pytest.mark.parametrize("files", [("log.sqlite",), ("log.sqlite", "log.sqlite-wal")])
async def test_a_read_only_folder_is_read_and_gets_no_file(core, tmp_path, monkeypatch, files):
    await ask(core, "hello")
    if not files[1:]:
        await core.log.checkpoint()
    (copy := Folder(tmp_path / "copy")).root.mkdir()
    for name in files:
        shutil.copy(core.folder.root / name, copy.root)
    monkeypatch.setattr("habitd.store.folder.os.access", lambda *_: False)  # even for root
    for entry in zip(entries(copy), ("task", "episode"), strict=True):
        assert entry[0]["kind"] == entry[1]
        assert {path.name for path in copy.root.iterdir()} == {*files}
    assert verify(copy).problems == []


def test_a_unit_has_normalised_paths(tmp_path):
    around = tmp_path / "x" / ".."
    tokens = {"t": {"file": around / "t", "scopes": ["ask"]}}
    unit = system_unit(Config(data_dir=around / "d", tokens=tokens), around / "c.toml")
    assert ".." not in unit
    assert f"ReadWritePaths={tmp_path}/d\n" in unit


async def test_a_client_that_hangs_up_mid_body_leaves_no_trace(daemon, caplog):
    async with daemon() as (_, http):
        _, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
        head = "POST /v1/agents/a/tasks HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\nhi"
        writer.write(head.encode())
        await http.get("/health")
        writer.close()
        await writer.wait_closed()
        await http.get("/health")
    assert not [record for record in caplog.records if record.name.startswith("uvicorn")]


async def test_of_a_burst_of_corrections_only_the_latest_cost_a_model_call(
    core, models, monkeypatch
):
    monkeypatch.setattr("habitd.daemon.learning.reflection.reviewer.MOST_LESSONS", 3)
    for id in map(str, range(20)):
        await ask(core, f"task {id}", id=id)
        await grade(core, id, expected=f"answer{id}")
    models.policy.decisions.clear()
    await review(core)
    assert (len(models.policy.decisions), core.reader.unreviewed("a", 1)) == (3, [])


async def test_jobs_that_keep_killing_the_daemon_wait_for_the_owner(open_core, models):
    async with open_core() as core:
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
    (core.folder.attempts / "job-a").write_bytes(b"." * MOST_CRASHES)
    async with open_core(train={"after_feedback": 1}) as core:
        async with running(core.scheduler.schedule(0.01)):
            await eventually(core.warnings)
        assert ("habitd train a" in core.warnings()[0], models.jobs) == (True, [])
        await train(core)
        assert core.warnings() == []
