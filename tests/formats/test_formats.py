"""Each folder here was written by a release, and every later version must open it whole."""

import shutil

import pytest

from habitd.store.folder import Folder
from habitd.store.migrations import FORMAT
from habitd.store.verify import verify
from tests.formats.make import HERE, open_core
from tests.support.driving import ask, invented, memories


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
@pytest.mark.parametrize("rebuilt", [False, True])
async def test_an_old_folder_opens_whole(tmp_path, models, format, rebuilt):
    data = shutil.copytree(HERE / str(format), tmp_path / "data")
    async with open_core(data, models) as core:
        if rebuilt:
            await core.rebuild()
        assert (await core.workers.finished("a", "waiting")).episode.adapter == "v1"
        assert [one.state for one in core.agents["a"].adapters.all()] == ["promoted", "rolled back"]
        assert (await ask(core, "where is the key?"))["output"] == "under the mat"
        assert (await ask(core, "question 7?"))["output"] == "no"
        tips = {entry["text"]: entry["pinned"] for entry in await memories(core, "tip")}
        assert tips.items() >= {"Be polite to Zoë.": True, "keys lie under mats": False}.items()
        assert len(await memories(core, "trajectory")) == 41
        assert [*await invented(core, "clerk")] == ["how many stocks are there"]
        assert core.reader.task("clerk", "stepped").steps[0].result
        assert core.reader.task("a", "erased") is None
        if format >= 5:
            result = await ask(core, "go play 73 in attic", "home", id="tagged")
            assert result["output"]["arguments"] == {"room": "attic", "level": 73}
            assert core.reader.task("home", "tagged").episode.route == "encoder"
            assert core.reader.task("home", "audited").upstream.value["name"] == "lamp"
            assert core.reader.traffic.by_way("home")["audit"].cost == 0.5
            assert core.reader.traffic.audited_losses("home", 9) == [1]
        assert core.warnings() == []
    assert verify(Folder(data)).problems == []
