import shutil

import lancedb
import pytest

from habitd.store import reader, vectors
from tests.support.driving import ask, eventually, grade, teach


def rows(core, table):
    return sorted(
        lancedb.connect(core.folder.vectors).open_table(table).to_arrow()["seq"].to_pylist()
    )


@pytest.fixture
async def taught(open_core):
    async with open_core() as core:
        await teach(core, {"one": "1", "two": "2"})
        await ask(core, "three")
    return core.folder


async def test_every_interaction_and_only_live_memories_are_in_lancedb(core):
    await teach(core, {"one": "1", "two": "2"})
    again = await ask(core, "one")
    await core.projection.catch_up()
    assert (rows(core, "interactions"), rows(core, "memories")) == ([1, 2, 3], [1, 2])
    await grade(core, again["id"], expected="uno")
    await core.projection.catch_up()
    assert (rows(core, "interactions"), rows(core, "memories")) == ([1, 2, 3], [2, 3])


async def test_a_start_embeds_nothing_again(taught, open_core, models):
    models.embedder.calls = 0
    async with open_core():
        assert models.embedder.calls == 0


async def test_another_embedder_of_the_same_width_reindexes(taught, open_core, models):
    models.embedder.identity = "other"
    async with open_core() as core:
        [stored], _, _ = await core.projection.stored_memories("a")
    assert (stored.vectors[stored.seqs == 1] == models.embedder.embed("one")).all()


async def test_a_corrupt_lancedb_is_made_anew(taught, open_core):
    manifests = list(taught.vectors.rglob("*.manifest"))
    assert manifests
    for manifest in manifests:
        manifest.write_bytes(b"")
    async with open_core() as core:
        assert rows(core, "interactions") == [1, 2, 3]


async def test_vectors_of_another_log_are_not_trusted(taught, open_core):
    taught.log.unlink()
    taught.head.unlink()
    async with open_core() as core:
        assert rows(core, "interactions") == []


async def test_rebuild_calls_no_model(taught, open_core, models):
    models.policy.requests.clear()
    async with open_core() as core:
        shutil.rmtree(taught.vectors)
        assert await core.rebuild() == {"events": 4, "interactions": 3}
        assert (await ask(core, "two"))["output"] == "2"
    assert models.policy.requests == []


async def test_a_failing_index_degrades_health_and_is_retried(core, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(vectors.Vectors, "write", lambda *_: 1 / 0)
        await teach(core, {"one": "1"})
        await eventually(core.warnings)
        assert (await ask(core, "one"))["output"] == "1"
    await eventually(lambda: not core.warnings())
    assert rows(core, "memories") == [1]


async def test_single_writes_leave_few_files(core, monkeypatch):
    monkeypatch.setattr(vectors, "COMPACT_AT", 5)
    for n in range(40):
        await teach(core, {f"task {n}": "done"})
        await core.projection.catch_up()
    assert sum(path.is_file() for path in core.folder.vectors.rglob("*")) < 60


async def test_a_start_reads_no_more_of_the_log_than_lancedb_lacks(open_core, models, monkeypatch):
    async with open_core() as core:
        await teach(core, {f"task {n}": "old" for n in range(300)})
        await teach(core, {"task 1": "other agent"}, agent="a1")
    shutil.copytree(core.folder.vectors, behind := core.folder.root / "behind")
    async with open_core() as core:
        await teach(core, {"task 1": "new", "extra": "new"})
    shutil.rmtree(core.folder.vectors)
    behind.rename(core.folder.vectors)

    read, parse = [], reader._task
    monkeypatch.setattr(reader, "_task", lambda row: read.append(row["seq"]) or parse(row))
    async with open_core() as core:
        agent_memory = core.agents["a"].memory
        index = await agent_memory.current()
        assert (len(index), len(set(read))) == (301, 3 + 2)  # and one for each other answer
        near = index.recall("task 1?", await agent_memory.embed("task 1")).neighbours
    assert [memory.answer.value for memory in near if memory.input == "task 1"] == ["new"]


async def test_damage_while_it_serves_shows_until_it_is_repaired(core, monkeypatch):
    monkeypatch.setattr("habitd.daemon.memory.projection.PAGE", 2)
    await teach(core, {f"task {n}": "done" for n in range(9)})
    await core.projection.catch_up()
    for path in core.folder.vectors.rglob("*.lance"):
        if path.is_file():
            path.write_bytes(b"damaged")
    await teach(core, {"task 1": "changed"})
    await core.projection.step()
    assert "LanceDB was damaged" in core.warnings()[0]
    assert await core.projection.catch_up() == 10
    assert core.warnings() == []
