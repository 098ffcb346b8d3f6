"""Tips and trajectories as the owner adds, finds and ends them."""

import asyncio
import sqlite3
import unicodedata
from contextlib import closing

import numpy as np
import pytest

from habitd.store.verify import verify
from tests.support.driving import add, ask, edit_memory, grade, memories, review, teach
from tests.support.scripted import Bytes


async def texts(core, **filters):
    return [entry["text"] for entry in await memories(core, **filters)]


async def comment(core, task, text):
    await grade(core, id := (await ask(core, task))["id"], comment=text)
    return id


async def test_a_comment_is_a_tip_at_once_and_the_next_replaces_it(core, models):
    id = await comment(core, "what do I drink", "it is always tea")
    result = await ask(core, "what do I drink today")
    assert "today\nNote: it is always tea</s>" in models.policy.last_prompt
    assert result["memories"] == [entry["id"] for entry in await memories(core)]
    await grade(core, id, comment="it is always tea", reward=0)
    await grade(core, id, comment="it is water")
    assert await texts(core) == ["it is water"]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("I like tea", "I hate tea"),
        ("I love jazz.", "I don't like jazz"),
        ("Always use metric units", "Never use metric units"),
        ("Ich mag Tee", "Ich mag nicht Tee"),
        *(("I can refund", f"I {no} refund") for no in ("can't", "can\u2019t", "cannot", "cant")),
        ("We won't ship abroad", "We will ship abroad"),
        ("I'll call back", "I won't call back"),
        ("We shall sign", "We shan't sign"),
        ("I am away", "I ain't away"),
        ("The shop delivers", "The shop doesn't deliver"),
        ("Use emoji", "Dont use emoji"),
    ],
)
async def test_of_a_statement_and_its_opposite_the_newer_lives(core, older, newer):
    first = await add(core, older)
    await add(core, newer)
    assert await texts(core) == [newer]
    await edit_memory(core, first, "restore")
    assert await texts(core) == [newer, older]


@pytest.mark.parametrize(
    "pair",
    [
        ("lock the door", "unlock the door"),
        ("I like tea", "I like coffee"),
        ("call Ann before Bob", "call Bob before Ann"),
        ("take a pill at 8", "take a pill at 20"),
    ],
)
@pytest.mark.parametrize("action", ["merge", "retire"])
async def test_different_things_are_never_merged(core, models, pair, action):
    models.embedder.embed = lambda _: np.full(128, 128**-0.5, np.float32)
    models.policy.decides["maintain"] = lambda _: action
    for text in pair:
        await add(core, text)
    await teach(core, dict(zip(pair, ("one", "another"), strict=True)))
    await review(core, replays=0)
    assert sorted(await texts(core)) == sorted(pair * 2)


async def test_comments_on_different_tasks_clash_only_if_they_stand_alone(core):
    for task, text in enumerate(("this is spam", "this is not spam", "I like tea", "I hate tea")):
        await comment(core, f"task {task}", text)
    assert await texts(core) == ["I hate tea", "this is not spam", "this is spam"]


async def test_one_tip_five_times_is_one(core):
    spellings = ("Be brief", "be  brief.", "BE BRIEF", "Be brief", "Be brief")
    ids = await asyncio.gather(*(add(core, text) for text in spellings))
    assert len(set(ids)) == len(await memories(core)) == 1


async def test_one_comment_on_two_tasks_is_one_tip_that_both_find(core, models):
    for number in range(4):
        await add(core, f"filler{number}")
    first = await comment(core, "alpha beta gamma", "wrong")
    await comment(core, "delta epsilon zeta", "wrong")
    assert (await texts(core)).count("wrong") == 1
    await grade(core, first, comment="fine")
    for task, shown in [("delta epsilon zeta", True), ("unrelated", False)]:
        await ask(core, task)
        assert ("Note: wrong" in models.policy.last_prompt) == shown


async def test_a_pinned_tip_is_shown_with_every_task(core, models):
    ids = [await add(core, f"rule{number}") for number in range(5)]
    await edit_memory(core, ids[2], "pin")
    assert (await ask(core, "something else"))["memories"] == [ids[2]]


async def test_a_tip_lifts_the_label_that_it_names_level_with_the_vote(open_core, models):
    async with open_core(agents={"a": {"output": "label", "labels": ["x", "y", "z"]}}) as core:
        await teach(core, {"refund my order": "x"})
        await add(core, "a refund of an order is y")
        await ask(core, "refund this order")
    bonus = {bytes(f.opening[:-1]): f.bonus for f in models.policy.requests[-1].biases}
    assert bonus[b"y"] == bonus[b"x"] > bonus.get(b"z", 0)


@pytest.mark.parametrize(
    ("stored", "sought"),
    [
        ("退款请转财务部", "退款"),
        ("ขอคืนเงินด้วย", "คืนเงิน"),
        (unicodedata.normalize("NFD", "Licht in der Küche"), "KÜCHE"),
        ("Licht in der Küche", unicodedata.normalize("NFD", "Küche")),
    ],
)
async def test_words_are_found_where_the_embedder_is_blind(open_core, models, stored, sought):
    def near_nothing(text):
        vector = np.zeros(128, np.float32)
        vector[[0, 1 if text == sought else 2]] = 0.5, 0.75**0.5  # any two are 0.25 alike
        return vector

    models.embedder.embed = near_nothing
    async with open_core() as core:
        await teach(core, {f"发货慢 {n}": "no" for n in range(40)} | {stored: "yes"})
        await add(core, stored)
    async with open_core() as core:
        assert await texts(core, search=sought) == [stored, stored]


async def test_no_note_crosses_between_agents(core, models):
    await add(core, "I like tea", agent="a1")
    await add(core, "I hate tea")
    await review(core, replays=8)
    await ask(core, "do I like tea")
    assert "I like tea\n" not in models.policy.last_prompt.partition("Note:")[2]
    assert await texts(core, search="I like tea") == ["I hate tea"]
    assert await texts(core, agent="a1") == ["I like tea"]


async def test_a_retired_trajectory_is_neither_recalled_nor_trained_on(core):
    await teach(core, {"what do I drink": "tea"})
    await edit_memory(core, "m1", "retire")
    assert (await ask(core, "what do I drink"))["memories"] == []
    assert len(await core.agents["a"].memory.current()) == 0
    await edit_memory(core, "m1", "restore")
    assert (await ask(core, "what do I sip"))["memories"] == ["m1"]


async def test_a_renamed_column_makes_its_memories_stale_at_once(open_core, models, shop):
    def rename(old, new):
        with closing(sqlite3.connect(shop)) as db:
            db.execute(f"ALTER TABLE stock RENAME {old} TO {new}")

    async with open_core(agents={"a": {"output": "sql", "database": shop}}) as core:
        await teach(core, {"count bolts": "SELECT amount FROM stock WHERE item = 'bolts'"})
        await add(core, "the amount is in pieces")
        await review(core)
        assert len((await ask(core, "count nuts today"))["memories"]) == 2
        rename("amount", "quantity")
        assert (await ask(core, "count bolts"))["memories"] == []
        assert "stock(item, quantity)" in models.policy.last_prompt
        assert [entry["state"] for entry in await memories(core)] == ["stale"] * 3
        rename("quantity", "amount")
        assert [entry["state"] for entry in await memories(core)] == ["live"] * 3


async def test_different_memories_leave_the_prefix_alone(core, models):
    await teach(core, {"lamp on": "on", "door shut": "shut"})
    for text in ("lamp", "door", "roof", "wall"):
        await add(core, f"mind the {text}")
    await ask(core, "the lamp")
    await ask(core, "the door")
    one, other = models.policy.requests
    assert "Note: mind the door" in Bytes().decode(other.prompt[other.fixed :])
    assert one.prompt[: one.fixed] == other.prompt[: other.fixed] != ()


async def test_notes_and_their_standing_are_rebuilt_from_the_log(open_core, models):
    async with open_core() as core:
        await edit_memory(core, await add(core, "one"), "retire")
        await comment(core, "hello", "two")
        await grade(core, (await ask(core, "hello"))["id"], expected="hi")
        await review(core, replays=4)
        before = await memories(core, everything=True)
        await core.rebuild()
        assert await memories(core, everything=True) == before
    models.embedder.calls = 0
    async with open_core() as core:
        assert await memories(core, everything=True) == before
        assert models.embedder.calls == 0
    assert verify(core.folder).problems == []


@pytest.mark.parametrize(
    ("stored", "other", "sought"),
    [
        ("发票抬头写公司全称", "周末不发货", "发票"),
        ("会员生日送优惠券", "周末不发货", "券"),
        ("".join(map(chr, range(0x5000, 0x5064))) + "发票", "周末不发货", "发票"),
        ("返金は経理部へ回す", "週末は発送しない", "返金してほしいです"),
        ("ใบกำกับภาษีต้องใช้ชื่อเต็ม", "วันหยุดไม่จัดส่งสินค้า", "ภาษี"),
    ],
)
async def test_unspaced_words_outweigh_a_misled_embedder(core, models, stored, other, sought):
    def misled(text):
        vector = np.zeros(128, np.float32)
        vector[:2] = (0.6, 0.8) if text.startswith(stored) else (1, 0)
        return vector

    models.embedder.embed = misled
    await teach(core, {f"{text} {n}": "x" for text in (stored, other) for n in range(60)})
    for text in (stored, *(f"{other} {n}" for n in range(5))):
        await add(core, text)
    for level in ("tip", "trajectory"):
        assert (await texts(core, level=level, search=sought))[0].startswith(stored)
    await ask(core, sought)
    assert f"Note: {stored}</s>" in models.policy.last_prompt
