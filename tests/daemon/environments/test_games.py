import pytest

from habitd.daemon.tools.sandbox import Sandbox
from habitd.environments import WON, Call, Setting
from habitd.store.errors import HabitError

textworld = pytest.importorskip("textworld")


def act(command):
    return Call(tool="act", arguments={"command": command})


def games(folder):
    setting = Setting(environment="textworld", options={"games": "."}, folder=folder)
    return Sandbox.open(setting, folder / "scratch")


async def test_a_real_game_is_played_one_plain_command_at_a_time(tmp_path, monkeypatch):
    options = textworld.GameOptions()
    options.seeds, options.nb_rooms, options.quest_length = 1, 2, 2
    options.path = str(tmp_path / "first.z8")
    game = textworld.make(options)[1]
    walkthrough = game.metadata["walkthrough"]
    monkeypatch.chdir(tmp_path)
    async with games(tmp_path) as sandbox:
        files = {*tmp_path.iterdir()}
        assert sandbox.profile.worlds == {"first": game.objective}
        await sandbox.reset("first")
        assert walkthrough[0] in [option.wording for option in sandbox.seen.options]
        for command in (
            "save",
            "look then script",
            "look. restart",
            "take the moon",
            "go über",
            "",
        ):
            assert (await sandbox.step(act(command))).failed
        assert "Exits:" in (await sandbox.step(act("look"))).result
        assert len(set(sandbox.trace.states)) == 1
        trace = await sandbox.replay("first", [*map(act, walkthrough)])
        assert (trace.goal, trace.sound, sandbox.seen.done) == ({WON}, True, True)
        assert {*tmp_path.iterdir()} == files


async def test_a_folder_without_games_is_named(tmp_path):
    with pytest.raises(HabitError, match=r"holds no \.z8 game"):
        async with games(tmp_path):
            pass
