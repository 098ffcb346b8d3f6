import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from habitd.daemon.agent.payloads import ForgetIn, TaskIn
from habitd.daemon.background import running
from habitd.daemon.config.schema import Retention
from habitd.daemon.learning.jobs import TrainJob
from habitd.daemon.memory.projection import Projection
from habitd.daemon.server.http import requests
from habitd.daemon.server.http.control import Control
from habitd.store import log as logs
from habitd.store.erasure import QUOTED
from habitd.store.errors import Conflict, NotFound, Unavailable
from habitd.store.events import Reply
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from habitd.store.verify import verify
from tests.support.driving import (
    add,
    ask,
    eventually,
    grade,
    invented,
    memories,
    practise,
    review,
    teach,
    train,
)
from tests.support.scripted import Words

MARKER = "zanzibar"
SECRET = next(
    t for n in range(99) if split_hash(t := f"{MARKER} lives at number {n}") > 2 * HELD_OUT_SHARE
)
OTHERS = {f"question {n}?": "yes" for n in range(60)}


def traces(folder, text=SECRET):
    """The files that hold the marker, or the vector of the text."""
    wanted = (MARKER.encode(), Words().embed(text).tobytes())
    files = (path for path in folder.root.rglob("*") if path.is_file())
    return {path.suffix for path in files if any(one in path.read_bytes() for one in wanted)}


async def forget(core, agent=None, confirm=True, **what):
    return await core.eraser.forget(agent, ForgetIn(confirm=confirm, **what))


async def confide(core, agent="a"):
    await ask(core, SECRET, agent, id=f"{MARKER}-1", subject=f"Ms {MARKER}")
    await grade(core, f"{MARKER}-1", agent, expected=f"noted, {MARKER}", comment=f"greet {MARKER}")
    await review(core, agent)
    await core.projection.catch_up()


async def test_no_file_keeps_the_text_or_its_vector_and_a_rebuild_brings_none_back(open_core):
    async with open_core() as core:
        await teach(core, OTHERS)
        await confide(core)
        await confide(core, "a1")
        plan = await forget(core, subject=f"Ms {MARKER}", confirm=False)
        assert not plan["erased"]
        assert plan["agents"]["a"]["tasks"] == [f"{MARKER}-1"]
        assert plan["agents"]["a"]["memories"] >= 2
        assert ".lance" in traces(core.folder)

        assert await forget(core, subject=f"Ms {MARKER}") == plan | {"erased": True}
        assert traces(core.folder) == set()
        assert len(await memories(core)) == len(OTHERS)
        await core.rebuild()
        assert traces(core.folder) == set()
        assert verify(core.folder).problems == []
        assert await forget(core, subject=f"Ms {MARKER}") == {"erased": False, "agents": {}}
    async with open_core() as core:
        assert (await ask(core, "question 3?"))["output"] == "yes"
        assert (await ask(core, SECRET))["output"] == "no idea"


async def test_adapters_that_saw_it_go_with_their_heirs_and_a_new_one_is_trained(open_core, models):
    async with open_core(train={"after_feedback": 0, "every_hours": 0}) as core:
        await teach(core, OTHERS)
        await train(core)
        await confide(core)
        for answer in ("no", "maybe"):
            models.teaches = answer
            await teach(core, dict.fromkeys(OTHERS, answer))
            assert (await train(core)).promoted
        scope = (await forget(core, id=f"{MARKER}-1"))["agents"]["a"]
        assert (scope["adapters"], scope["retrain"]) == (["v2", "v3"], True)
        assert [path.name for path in (core.folder.adapters / "a").iterdir()] == ["v1"]
        assert (await ask(core, "hello"))["adapter"] == "v1"

        async with running(core.scheduler.schedule(0.01)):
            await eventually(lambda: core.agents["a"].adapters.serving().adapter == "v4")
        assert MARKER not in models.jobs[-1].model_dump_json()
        assert not core.reader.cycles.backlog("a").owed
        assert verify(core.folder).problems == []


async def test_an_answer_to_someone_else_goes_only_if_it_repeats_the_secret(core, models):
    await confide(core)
    models.policy.says = [f"ask {MARKER}"]
    await ask(core, "who lives at number one", id="leak")
    await grade(core, "leak", reward=1)
    models.policy.says = ["no idea at all"]  # as the subject was told, and one of their words
    await ask(core, "what of number two", id="clean")
    scope = (await forget(core, subject=f"Ms {MARKER}"))["agents"]["a"]
    assert scope["answers"] == ["leak"]
    assert traces(core.folder) == set()
    assert "erased" in (await ask(core, "who lives at number one", id="leak"))["error"]
    assert (await Control(core).call(requests.Why(agent="a", id="clean")))[
        "output"
    ] == "no idea at all"
    assert await memories(core) == []


async def test_tasks_that_were_invented_from_it_go(open_core, shop):
    most = "SELECT item FROM stock WHERE amount = (SELECT MAX(amount) FROM stock)"
    async with open_core(agents={"a": {"output": "sql", "database": shop}}) as core:
        row = {"input": "name the part we have the most of", "expected": most, "subject": "z"}
        await core.intake.examples(core.agents["a"], [row])
        await practise(core)
        assert "name the part we have the least of" in await invented(core)
        assert (await forget(core, subject="z"))["agents"]["a"]["invented"]
        assert b"name the part" not in core.folder.log.read_bytes()


async def test_anothers_verdict_on_the_same_input_counts_again(open_core):
    async with open_core() as core:
        await teach(core, {"hello": "first"})
        await ask(core, "hello", id="1")
        await grade(core, "1", expected="second")
        await core.projection.catch_up()
        await forget(core, id="1")
        assert [entry["answer"] for entry in await memories(core)] == ["first"]
    async with open_core() as core:
        assert len(await core.agents["a"].memory.current()) == 1


async def test_a_note_can_go_alone_and_a_wrong_name_erases_nothing(core):
    note = await add(core, f"{MARKER} has the key")
    for agent in ("a", "a1"):
        await ask(core, "hello", agent, id="1")
    for agent, what, error in [
        (None, {"id": "1"}, Conflict),
        (None, {"id": "2"}, NotFound),
        ("b", {"id": "1"}, NotFound),
        ("a1", {"memory": note}, NotFound),
    ]:
        with pytest.raises(error):
            await forget(core, agent, **what)
    await forget(core, memory=note)
    assert traces(core.folder) == set()
    assert core.reader.counts("a").tasks == 1


async def test_it_reaches_an_agent_that_the_config_has_dropped(open_core):
    async with open_core() as core:
        await confide(core)
    async with open_core(agents={}) as core:
        await forget(core, subject=f"Ms {MARKER}")
        assert traces(core.folder) == set()


async def test_it_ends_a_cycle_waits_for_the_batch_and_refuses_late_feedback(open_core, models):
    async def endless(job, folder, *_):
        (folder / "job.json").write_text(job.model_dump_json())
        await asyncio.Event().wait()

    models.trainer, release = endless, asyncio.Event()
    async with open_core() as core:
        await teach(core, OTHERS)
        await confide(core)
        cycle = core.scheduler.start(core.agents["a"], TrainJob())
        await eventually((core.folder.jobs / "job.json").exists)
        models.policy.before_answering, models.policy.says = release.wait, [MARKER]
        asking = asyncio.create_task(ask(core, "who lives at number one", id="meanwhile"))
        await eventually(core.workers["a"].silence)
        erasing = asyncio.create_task(forget(core, subject=f"Ms {MARKER}"))
        await eventually(cycle.done)
        with pytest.raises(NotFound):
            await grade(core, f"{MARKER}-1", expected=MARKER)
        release.set()
        await asking
        assert (await erasing)["agents"]["a"]["answers"] == ["meanwhile"]
        assert traces(core.folder) == set()


async def test_a_task_that_still_waits_is_never_answered(core):
    async with core.workers.paused(core.agents):
        await core.intake.task(core.agents["a"], TaskIn(id="1", input=SECRET)).durable
        [scope] = await core.eraser.plan([("a", 1)])
        await core.log.append(*scope.facts())
    with pytest.raises(NotFound, match="erased"):
        await core.workers.finished("a", "1")


async def test_a_crash_after_the_commit_is_finished_at_the_next_start(open_core, monkeypatch):
    async def crash(*_):
        raise SystemError

    async with open_core() as core:
        await confide(core)
        with monkeypatch.context() as patch:
            patch.setattr(Projection, "erase", crash)
            with pytest.raises(SystemError):
                await forget(core, subject=f"Ms {MARKER}")
    assert traces(core.folder)
    assert "unfinished" in verify(core.folder).problems[0]
    async with open_core() as core:
        assert traces(core.folder) == set()
        assert verify(core.folder).problems == []


async def test_a_reader_of_old_pages_is_named_and_outwaited(core, monkeypatch):
    monkeypatch.setattr(logs, "READERS_SECONDS", 0)
    await confide(core)
    with closing(sqlite3.connect(core.folder.log)) as other:
        other.execute("BEGIN")
        other.execute("SELECT count(*) FROM events").fetchall()
        with pytest.raises(Unavailable, match="will be finished: another program is reading"):
            await forget(core, subject=f"Ms {MARKER}")
        assert await memories(core) == []
    await core.eraser.finish()
    assert traces(core.folder) == set()


@pytest.mark.parametrize(("keep_graded", "kept"), [(False, ["new"]), (True, ["graded", "new"])])
async def test_retention_erases_what_is_old(core, keep_graded, kept):
    core.log._clock = lambda: time.time() - 31 * 86400
    for id in ("old", "graded"):
        await ask(core, f"the {id} one", id=id)
    await grade(core, "graded", expected="yes")
    core.log._clock = time.time
    await ask(core, "the new one", id="new")
    await core.eraser.expire(Retention(days=30, keep_graded=keep_graded))
    assert [id for id in ("old", "graded", "new") if core.reader.task("a", id)] == kept


async def test_endless_feedback_holds_up_neither_an_erasure_nor_a_review(core, monkeypatch):
    async def graded_meanwhile(*_):
        await grade(core, (await ask(core, f"task {core.log.head.seq}"))["id"], reward=1)
        return []

    await confide(core)
    monkeypatch.setattr(core.reviewer, "_credit", graded_meanwhile)
    await graded_meanwhile()
    async with asyncio.timeout(60):
        await asyncio.gather(review(core), review(core), forget(core, subject=f"Ms {MARKER}"))
    assert core.reader.unreviewed("a", 1)


async def test_a_quote_goes_though_the_subject_said_it_twice_and_its_sender_is_told(core, models):
    await confide(core)
    await ask(core, f"{MARKER} again", subject=f"Ms {MARKER}")
    models.policy.says = [f"ask {MARKER}"]
    task = TaskIn(id="leak", input="who lives at number one")
    await core.intake.task(core.agents["a"], task, Reply()).durable
    await core.workers.finished("a", "leak")
    await forget(core, id=f"{MARKER}-1")
    await forget(core, subject=f"Ms {MARKER}")
    assert traces(core.folder) == set()
    assert [(t.id, t.episode.error) for t in core.reader.unsent(9)] == [("leak", QUOTED)]


async def test_notes_that_another_agent_imported_go_too(core):
    await confide(core)
    control = Control(core, list)
    notes = await control.call(requests.ExportNotes(agent="a"))
    assert (await control.call(requests.ImportNotes(agent="a1", notes=notes)))["imported"]
    assert [*(await forget(core, "a", confirm=False, id=f"{MARKER}-1"))["agents"]] == ["a"]
    await forget(core, subject=f"Ms {MARKER}")
    assert traces(core.folder) == set()
