import json

import pytest
from structlog.testing import capture_logs

from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.memory import index
from habitd.daemon.server.http import requests
from habitd.daemon.server.http.control import Control
from habitd.store import adapters
from habitd.store.backup import back_up, restore
from habitd.store.errors import HabitError
from habitd.store.events import JobExported, Lineage, Noted, Observed, Renamed, ThresholdsFitted
from habitd.store.folder import Folder
from habitd.store.outputs import Text
from habitd.store.renames import Renames
from habitd.store.vectors import Vectors
from habitd.store.verify import verify
from tests.support.driving import add, ask, edit_memory, grade, memories, review, teach, train

QUESTIONS = dict.fromkeys((f"question {n}?" for n in range(40)), "yes")
TICKETS = {"my invoice": "bill", "a refund": "bill", "it crashes": "bug"}


def labels(*names):
    return {"a": {"output": "label", "labels": names}}


async def problems(core):
    return (await core.status())["problems"]


async def counts(core, agent="a"):
    described = (await core.status())["agents"][agent]
    return described["memories"], described["unused"]


@pytest.fixture
async def taught(open_core):
    async with open_core(agents={"a": {}}) as core:
        await teach(core, QUESTIONS)
        await add(core, "Be polite.")
        await train(core)
        await ask(core, "where is the key?", id="key", subject="guest")
        await grade(core, "key", expected="under the mat")
        await core.log.append(Observed(agent="a", topic="door", text="open", subject="guest"))
        await core.projection.catch_up()
    return core.folder


async def check_whole(core, agent):
    assert await problems(core) == []
    assert (await counts(core, agent))[0] >= 42
    assert (await ask(core, "where is the key?", agent))["output"] == "under the mat"
    assert core.agents[agent].adapters.serving().adapter == "v1"
    assert verify(core.folder).problems == []


async def test_an_agent_takes_everything_along_and_back(open_core, taught):
    async with open_core(agents={"a": {}}) as core:
        fitted = {"setup": core.agents["a"].adapters.setup(), "adapter": "v1", "saw": 1}
        trained = core.agents["a"].adapters.trained("v1")
        lineage = trained.model_dump(include={*Lineage.model_fields})
        await core.log.append(
            thresholds := ThresholdsFitted(agent="a", agreement=0.9, **fitted),
            JobExported(**lineage, job="away", weights=""),
        )
    for old, new in ("ab", "bc", "ca"):
        with capture_logs() as logged:
            async with open_core(agents={new: {}}) as core:
                [problem] = await problems(core)
                assert problem.startswith(f"41 examples and 1 notes of {old} are unused")
                assert f"`habitd rename agent {old} {new}`" in problem
                assert problem in [line["event"] for line in logged]
                assert core.outages() == []
                await ask(core, "asked before the rename", new)
                await Control(core).call(requests.RenameAgent(old=old, new=new))
                await check_whole(core, new)
                carried = (await core.agents[new].in_service()).thresholds
                assert carried == thresholds.model_copy(update={"agent": new})
                assert core.reader.cycles.exported_job(new, "away").agent == new
                assert await Control(core).call(requests.Why(agent=new, id="key"))
    async with open_core(agents={"a": {}}) as core:
        await check_whole(core, "a")
        await core.rebuild()
        await check_whole(core, "a")


async def test_an_erasure_reaches_a_renamed_agent_also_in_a_backup(open_core, taught, tmp_path):
    async with open_core(agents={"b": {}}) as core:
        await core.renamer.agent("a", "b")
    async with open_core(agents={"a": {}, "b": {}}) as core:
        await ask(core, "another agent's", id="key")
        assert await counts(core) == (0, 0)
        back_up(taught, tmp_path / "backup.zip")
        plan = await core.eraser.forget(None, ForgetIn(subject="guest", confirm=True))
        assert {name: one["observations"] for name, one in plan["agents"].items()} == {"b": 1}
        assert verify(taught).problems == []
    assert (await restore(tmp_path / "backup.zip", taught, replace=True)).problems == []
    assert b"under the mat" not in taught.log.read_bytes()
    async with open_core(agents={"a": {}, "b": {}}) as core:
        assert core.reader.task("a", "key").input == "another agent's"
        assert core.reader.task("b", "key") is None
        assert core.agents["b"].adapters.serving().adapter == "v1"


@pytest.mark.parametrize("step", [(adapters, "move"), (Vectors, "rename")])
async def test_the_next_start_finishes_an_interrupted_rename(open_core, taught, monkeypatch, step):
    async def leave(*_):
        """A process that dies cannot discard LanceDB."""

    async with open_core(agents={"b": {}}) as core:
        with monkeypatch.context() as patch:
            patch.setattr(*step, lambda *_: 1 / 0)
            patch.setattr(core.projection, "_discard", leave)
            with pytest.raises(ZeroDivisionError):
                await core.renamer.agent("a", "b")
    async with open_core(agents={"a": {}, "b": {}}) as core:
        await check_whole(core, "b")


async def test_a_wrong_rename_is_refused(open_core, taught):
    async with open_core(agents={"b": {}, "c": {}, "d": {}} | {"e": labels("x", "y")["a"]}) as core:
        await teach(core, {"hello": "hi"}, "b")
        await ask(core, "hello", "c", id="key")
        agent, label = core.renamer.agent, core.renamer.label
        for attempt, cause in [
            (agent("a", "z"), "config has no agent .*edit the config first"),
            (agent("b", "d"), "still has the agent b"),
            (agent("z", "d"), "the log has no agent .*it has a, b, c"),
            (agent("a", "b"), "b has experience"),
            (agent("a", "c"), "both have a task"),
            (label("b", "hi", "ho"), "has no labels"),
            (label("e", "w", "z"), "does not declare"),
            (label("e", "x", "y"), "still declares"),
            (label("e", "w", "y"), "no task or note"),
        ]:
            with pytest.raises(HabitError, match=cause):
                await attempt
        assert core.reader.taught("a") == (41, 1)


@pytest.mark.parametrize("new", ["invoice", "bug"])
async def test_a_label_takes_along_examples_rejections_and_tips(open_core, models, new):
    async with open_core(agents=labels("bill", "bug")) as core:
        await teach(core, TICKETS)
        await add(core, "Fees are Bill, unlike a billboard.")
        models.policy.says = ["bill"]
        assert (await ask(core, "my invoice again", id="wrong"))["output"] == "bill"
        await grade(core, "wrong", reward=0)
    async with open_core(agents=labels(*{new, "bug", "other"})) as core:
        [problem] = await problems(core)
        assert problem.startswith("2 examples of a are unused")
        assert "`habitd rename label a bill NEW`" in problem
        assert await counts(core) == (1, 2)
        assert await core.renamer.label("a", "bill", new) == (3, [])
        assert (await problems(core), await counts(core)) == ([], (4, 0))
        assert (await ask(core, "a refund", id="later"))["output"] == new
        assert core.agents["a"].memory.trajectories.about("my invoice again").rejected == (
            Text(new),
        )
        [tip] = await memories(core, "tip")
        assert tip["text"] == f"Fees are {new}, unlike a billboard."
        await grade(core, "later", expected="other")
    async with open_core(agents=labels(*{new, "bug", "other", "bill"})) as core:
        await teach(core, {"a new fee": "bill"})
        await core.eraser.forget("a", ForgetIn(id="wrong", confirm=True))
        assert verify(core.folder).problems == []
        await core.rebuild()
        asked = ("my invoice", "a refund", "a new fee")
        assert [(await ask(core, text))["output"] for text in asked] == [new, "other", "bill"]


async def test_an_adapter_that_learnt_the_old_label_is_replaced(open_core):
    async with open_core(agents=labels("yes", "no")) as core:
        await teach(core, QUESTIONS)
        await train(core)
    async with open_core(agents=labels("aye", "no")) as core:
        assert await core.renamer.label("a", "yes", "aye") == (40, ["v1"])
        assert core.agents["a"].adapters.serving().adapter is None
        assert core.reader.cycles.backlog("a").owed


async def test_a_tool_takes_along_what_was_learnt_from_it(open_core, tmp_path):
    def offering(name):
        parameters = {"properties": {"room": {"type": "string"}}, "required": ["room"]}
        (path := tmp_path / "tools.json").write_text(
            json.dumps([{"name": name, "parameters": parameters}])
        )
        return {"a": {"output": "tool_call", "tools": path}}

    call = {"name": "lamp", "arguments": {"room": "attic"}}
    async with open_core(agents=offering("lamp")) as core:
        await teach(core, {"light up the attic": call})
        await review(core)
        [before] = await memories(core, "tool")
    async with open_core(agents=offering("light_on")) as core:
        assert "rename label a lamp NEW" in (await problems(core))[0]
        await core.renamer.label("a", "lamp", "light_on")
        assert (await ask(core, "light up the attic"))["output"] == call | {"name": "light_on"}
        [after] = await memories(core, "tool")
        assert after["text"] == before["text"].replace("lamp", "light_on") != before["text"]


@pytest.mark.parametrize(
    ("old", "mentions", "text", "renamed"),
    [
        ("card", ("card", "card lost"), "card, not card lost", "X, not card lost"),
        ("card", (), "card_fee or card-fee or discard", "card_fee or card-fee or discard"),
        ("card_fee", (), "A Card fee is card_fee.", "A X is X."),
        ("счёт", (), "счёт, а не счётчик", "X, а не счётчик"),  # noqa: RUF001
        ("账单", (), "费用属于账单类", "费用属于X类"),
        ("c++", (), "templates are c++", "templates are X"),
    ],
)
def test_only_the_label_itself_is_replaced_in_a_note(old, mentions, text, renamed):
    note = Noted(agent="a", level="tip", author="owner", text=text, cue=text, mentions=mentions)
    rename = Renamed(agent="a", what="label", old=old, new="X")
    read = Renames([(2, rename.model_dump_json(), 3)]).read(1, note.model_dump_json(), 3)
    assert (read.text, read.cue) == (renamed, text)


async def test_a_changed_output_is_counted_until_it_is_retired_or_erased(open_core, monkeypatch):
    monkeypatch.setattr(index, "SURVEYED", 1)
    async with open_core(agents={"a": {}, "gone": {}}) as core:
        await teach(core, {f"question {n}": f"answer {n}" for n in range(150)})
        await teach(core, TICKETS, "gone")
        [first, *_] = await memories(core, "trajectory")
    with capture_logs() as logged:
        async with open_core(agents={"a": {"output": "sql"}}) as core:
            assert any(line["event"].startswith("150 examples of a") for line in logged)
            assert (await problems(core))[1].startswith("150 examples of a are unused")
            await edit_memory(core, first["id"], "retire")
            assert await counts(core) == (0, 149)
            for name in ("a", "gone"):
                await Control(core).call(requests.ForgetUnused(agent=name, confirm=True))
            assert (await problems(core), await counts(core)) == ([], (0, 0))
            assert verify(Folder(core.config.data_dir)).problems == []
