"""The page's internal routes, without a browser."""

import asyncio
import json
import time

import pytest

from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.learning.jobs import CalibrateJob, TrainJob
from habitd.daemon.learning.scheduler import is_due
from tests.support.driving import ask, grade, memories, run, teach


async def get(http, what, **query):
    return (await http.get(f"/page/a/{what}", params=query)).raise_for_status().json()


async def test_an_edit_counts_however_small_and_stays_within_reach_of_erasure(daemon):
    async with daemon() as (core, http):
        await grade(core, (await ask(core, "hello", subject="s"))["id"], comment="greet mr zed")
        [tip] = await memories(core)
        await http.post("/page/a/memory", json={"id": tip["id"], "text": "Greet Mr Zed."})
        assert [one["text"] for one in await memories(core)] == ["Greet Mr Zed."]
        await core.eraser.forget(None, ForgetIn(subject="s", confirm=True))
        assert await memories(core, everything=True) == []


async def test_twins_are_one_row_and_approving_one_never_undoes_a_correction(daemon):
    async with daemon() as (core, http):
        await ask(core, "the  same", id="old")
        await ask(core, "the same", id="new")
        assert [row["id"] for row in (await get(http, "inbox"))["rows"]] == ["new"]
        await http.post("/page/a/grade", json={"id": "new", "expected": "better"})
        assert (await get(http, "inbox"))["rows"] == []
        assert (await get(http, "answer", id="old"))["taught_since"] == "better"
        assert (
            await http.post("/page/a/grade", json={"id": "old", "reward": 1})
        ).status_code == 409
        assert (await ask(core, "the same"))["output"] == "better"


async def test_an_edit_leaves_old_traces_and_the_curve_as_they_were(daemon):
    async with daemon() as (core, http):
        await teach(core, {"where is the parcel": "depot"})
        [example] = await memories(core)
        for n in range(8):
            await ask(core, f"where is the parcel {n}", id=str(n))
        for n in range(8):
            await grade(core, str(n), expected="depot")
        curve = (await get(http, "home"))["curve"]
        [before] = (await get(http, "why", id="0"))["memories"]
        assert curve["points"][-1]["baseline"] == 1
        for answer in ("shed", "van"):
            await http.post("/page/a/grade", json={"id": example["task"], "expected": answer})
            await ask(core, f"where is the parcel, {answer}", id=answer)
    async with daemon() as (core, http):
        assert (await get(http, "home"))["curve"] == curve
        [after] = (await get(http, "why", id="0"))["memories"]
        assert (after["answer"], after["state"]) == ("depot", "replaced")
        assert (after["origin"], after["sources"]) == (before["origin"], before["sources"])
        shown = (await get(http, "why", id="shed"))["memories"]
        [then] = [one for one in shown if one["id"] == example["id"]]
        assert (then["answer"], then["origin"]["how"]) == ("shed", "corrected")


async def test_the_history_has_remembered_answers_and_pages_that_stay(daemon, models):
    models.policy.says = ["Доставка"]
    async with daemon() as (core, http):
        await teach(core, {"known": "发票抬头"})
        for n in range(26):
            await ask(core, f"task {n}", id=f"t{n}")
        until = core.log.head.seq
        await ask(core, "known", id="last")

        async def found(**query):
            return [row["id"] for row in (await get(http, "history", **query))["rows"]]

        assert await found(start=25, until=until) == ["t0"]
        assert await found(search="发票") == ["last"]
        assert await found(search="доставк 17") == await found(search="t17") == ["t17"]
        assert await found(search="%") == await found(only="graded") == []
        assert len(await found(search="发票", only="imported")) == 1
        assert (await http.get("/page/a/history?start=-1")).status_code == 400


async def test_only_an_answer_given_after_calibration_has_a_confidence(daemon):
    async with daemon() as (core, http):
        await teach(core, {f"question {n}?": "yes" for n in range(300)})
        await ask(core, "one", id="before")
        await run(core, CalibrateJob())
        after = await ask(core, "two", id="after")
        assert (await get(http, "answer", id="before"))["confidence"] is None
        assert (await get(http, "answer", id="after"))["confidence"] == after["confidence"]


@pytest.mark.parametrize("name", ["rows.csv", "../../rows.csv", "a\0b", "x" * 500])
async def test_an_upload_leaves_no_file_and_stores_only_when_confirmed(daemon, monkeypatch, name):
    async with daemon() as (core, http):

        async def upload(content, **query):
            reply = await http.post(
                "/page/a/examples", content=content, params={"name": name} | query
            )
            assert [*core.folder.transit.iterdir()] == []
            return reply

        table = "input,expected\nGrüße,hallo\n".encode("cp1252")
        assert (await upload(table, encoding="cp1252")).json()["imported"] == 1
        assert str(core.folder.root) not in (await upload(b"")).json()["problem"]
        assert await memories(core) == []
        await upload(table, encoding="cp1252", confirm=1)
        assert [one["text"] for one in await memories(core)] == ["Grüße"]
        monkeypatch.setattr("habitd.daemon.server.web.upload.MOST_BYTES", 10)
        assert (await upload(table)).status_code == 413


async def test_a_stopped_cycle_does_not_start_again_at_once(daemon, models):
    started = asyncio.Event()

    async def endless(*_):
        started.set()
        await asyncio.Event().wait()

    models.trainer = endless
    async with daemon(train={"after_feedback": 10}) as (core, http):
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        core.scheduler.start(core.agents["a"], TrainJob())
        await started.wait()
        assert (await http.post("/page/a/stop")).status_code == 401
        token = json.loads(core.folder.address.read_text())["token"]
        http.headers["authorization"] = f"Bearer {token}"
        assert (await http.post("/page/a1/stop")).status_code == 409
        assert (await http.post("/page/a/stop")).status_code == 200
        assert not core.scheduler.busy_with()
        assert not is_due(core.reader.cycles.backlog("a"), core.config.train, time.time())


async def test_each_route_needs_its_scopes_and_its_agent(daemon, tmp_path):
    scopes = {"looks": ["operate"], "teaches": ["teach", "ask"], "other": ["operate", "teach"]}
    tokens = {name: {"file": tmp_path / name, "scopes": scopes[name]} for name in scopes}
    tokens["other"]["agents"] = ["a1"]
    for name in tokens:
        (tmp_path / name).write_text(name * 5)
    reading = ["home", "inbox", "history", "answer", "why", "form", "result", "listing"]
    routes = dict.fromkeys([*reading, "adapters", "estimate"], "GET")
    teaching = ["query", "grade", "undo", "memory", "examples"]
    routes |= dict.fromkeys([*teaching, "gate", "stop"], "POST")
    async with daemon(tokens=tokens) as (_, http):
        for name, refused in [("looks", teaching), ("teaches", routes), ("other", routes)]:
            http.headers["authorization"] = f"Bearer {name * 5}"
            replies = {one: await http.request(routes[one], f"/page/a/{one}") for one in routes}
            assert [one for one in routes if replies[one].status_code == 403] == [*refused]
            assert all(reply.status_code < 500 for reply in replies.values())
