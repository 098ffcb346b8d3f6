import json

import pytest

from habitd.daemon.cli.formats import knowledge as files
from habitd.daemon.learning.knowledge import exchange
from habitd.store.errors import HabitError
from tests.support.driving import add, ask, edit_memory, evolve, grade, memories, review, teach
from tests.support.pupil import PARCELS


async def export_and_import(core):
    notes = json.loads(json.dumps(await exchange.export_notes(core.agents["a"])))
    return await exchange.import_notes(core.agents["a1"], core.log, notes)


async def test_what_was_adopted_and_what_the_owner_said_moves_and_no_guess_does(core, pupil):
    await teach(core, PARCELS)
    await evolve(core)
    await edit_memory(core, await add(core, "Küche: be brief"), "pin")
    await edit_memory(core, await add(core, "be rude"), "retire")
    await grade(core, (await ask(core, "parcel 700"))["id"], expected="yard 700")
    await review(core)
    assert len(await memories(core, "tip")) == 3

    assert await export_and_import(core) == {"imported": 2, "duplicates": 0, "errors": {}}
    assert await export_and_import(core) == {"imported": 0, "duplicates": 2, "errors": {}}
    assert (await ask(core, "parcel 900", agent="a1"))["output"] == "depot 900"
    arrived = {one["text"]: one["pinned"] for one in await memories(core, agent="a1")}
    assert arrived == {"Küche: be brief": True, 'For "parcel", write depot.': False}


async def test_a_tool_works_without_its_task_until_feedback_overrules_that(open_core, shop):
    agent = {"output": "sql", "database": shop}
    count = "SELECT amount FROM stock WHERE item = '{}'".format
    async with open_core(agents={"a": agent, "a1": agent}) as core:
        await teach(core, {"how many bolts": count("bolts")})
        await review(core)
        await export_and_import(core)
        for item in ("nuts", "bolts"):
            assert (await ask(core, f"how many {item}", agent="a1"))["output"] == count(item)
        await teach(core, {"how many bolts": "SELECT 1"}, agent="a1")
        assert (await ask(core, "how many nuts", agent="a1"))["output"] != count("nuts")


async def test_a_stale_note_is_imported_once_too(core):
    notes = [{"level": "tip", "text": "use it", "mentions": ["gone"]}]
    tallies = [await exchange.import_notes(core.agents["a"], core.log, notes) for _ in range(2)]
    assert [tally["imported"] for tally in tallies] == [1, 0]
    assert [entry["state"] for entry in await memories(core)] == ["stale"]


@pytest.mark.parametrize(
    ("note", "cause"),
    [
        ("be brief", "JSON object"),
        ({"level": "spell", "text": "x"}, "`level`"),
        ({"level": "tip"}, "needs `text`"),
        ({"level": "tip", "text": "long " * 500}, "does not fit"),
        ({"level": "tool", "input": "x"}, "`answer` or `calls`"),
        ({"level": "tool", "input": "x", "answer": "y"}, "must quote"),
        ({"level": "tool", "input": "x", "calls": [{"tool": "rm", "arguments": {}}]}, "nothing"),
    ],
)
async def test_a_bad_note_is_named_and_the_others_are_taken(core, note, cause):
    tally = await exchange.import_notes(
        core.agents["a"], core.log, [note, {"level": "tip", "text": "a"}]
    )
    assert tally["imported"] == 1
    assert cause in tally["errors"][0]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "no knowledge file"),
        ({"format": "habitd-knowledge", "version": 1, "notes": "x"}, "no knowledge file"),
        ({"format": "habitd-knowledge", "version": 2, "notes": []}, "upgrade"),
    ],
)
def test_another_file_is_refused(tmp_path, document, cause):
    (path := tmp_path / "k.json").write_text(json.dumps(document))
    with pytest.raises(HabitError, match=cause):
        files.read(path)
