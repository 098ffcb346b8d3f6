import shutil

import lancedb
import pytest

from habitd.store import vectors
from tests.driving import ask, eventually, grade, teach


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
        stored = await core.projection.stored_memories()
    assert (stored[1] == models.embedder.embed("one")).all()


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
