import re
from importlib.resources import files

import pytest

from habitd.daemon.config import load as loading
from habitd.daemon.config.agent import AgentSpec, Evolve, HouseSpec, Practice
from habitd.daemon.config.endpoint import Upstream
from habitd.daemon.config.network import HomeAssistant, Http, MentorSpec, Mqtt, Remote, Token
from habitd.daemon.config.schema import (
    Config,
    Limits,
    Logging,
    Model,
    Retention,
    ToolboxSpec,
    Train,
)
from habitd.daemon.config.subscription import Subscription
from habitd.store.errors import HabitError


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "config.toml").write_text(text, encoding=encoding)
        return loading.load(tmp_path / "config.toml")

    return load


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[mqtt]\nprefx = 'x'", "unknown key `mqtt.prefx`; did you mean `prefix`?"),
        ("[agents.a]\ninstruction = 'x'", "did you mean `instructions`?"),
        ("[agents.a.practice]\ndificulty = 1", "did you mean `difficulty`?"),
        ("[mentor]\nurl = 'http://h'\nmodel = 'm'\nkeyfile = 'k'", "did you mean `key_file`?"),
        ("[modle]", "did you mean `model`?"),
        ("[mqtt]\nurl = 'localhost'", "mqtt.url: must be"),
        ("[train]\nminutes = 0", "train.minutes"),
        ("[agents.a]\nlabels = ['x']", '`labels` needs output = "label"'),
        ("[agents.a]\noutput = 'tool_call'", "needs `tools`"),
        ("[agents.'a/b']", "letters, digits"),
        ("[agents.a]\nmax_steps = 3", "needs `execute` or `database`"),
        ("[agents.a]\nexecute = ['sqlite']", "needs `database`"),
        ("toolboxes.lamp.topics = ['l']\nagents.a.execute = ['lamps']", 'did you mean "lamp"?'),
        ("[toolboxes.x]\nurl = 'http://h'\ntopics = ['t']", "just one of"),
        ("[toolboxes.x]\ncomand = ['t']", "did you mean `command`?"),
        ("[toolboxes.x]\ntopics = ['t']\nenv.A = 'b'", "`env` needs `command`"),
        ("[toolboxes.x]\ntopics = ['habitd/a/feedback']", "no topic may lie under habitd/"),
        ("data_dir = ", "is not TOML"),
    ],
)
def test_a_mistake_is_named(load, text, cause):
    with pytest.raises(HabitError, match=re.escape(cause)):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_paths_are_relative_to_the_file(load, tmp_path, encoding):
    assert load("data_dir = 'Küche'", encoding).data_dir == tmp_path / "Küche"


def test_the_order_in_which_a_config_is_found(tmp_path, monkeypatch):
    assert loading.find(None) is None
    for path in (loading.SYSTEM_CONFIG, tmp_path / "xdg-config" / "habitd" / "config.toml"):
        path.parent.mkdir(parents=True)
        path.touch()
        assert loading.find(None) == path
    monkeypatch.setenv("HABITD_CONFIG", str(tmp_path / "named.toml"))
    assert loading.find(None).name == "named.toml"
    assert loading.find(tmp_path / "flag.toml").name == "flag.toml"


def test_the_system_config_means_the_services_folder():
    loading.SYSTEM_CONFIG.parent.mkdir()
    loading.SYSTEM_CONFIG.touch()
    assert loading.load().data_dir == loading.SYSTEM_DATA


def test_the_shipped_config_names_every_key_and_states_true_defaults(load):
    text = files("habitd").joinpath("config.toml").read_text()
    sections = (Model, Mqtt, Http, Train, ToolboxSpec)
    sections += (Token, Limits, Retention, Logging)
    sections += (Subscription, HomeAssistant, Remote, Upstream)
    sections += (AgentSpec, HouseSpec, Practice, Evolve, MentorSpec)
    keys = {field.alias or name for one in sections for name, field in one.model_fields.items()}
    assert set(re.findall(r"^#? ?(\w+) = ", text, re.M)) == keys - {
        "practice",
        "evolve",
        "house",
    } | {
        "data_dir",
        "preset",
    }
    assert load(text).model_copy(update={"agents": {}}) == Config()


def test_a_preset_sets_what_the_config_does_not(load):
    loaded = load("preset = 'gpu-8gb'\ntrain.rank = 8")
    assert (loaded.train.rank, loaded.train.qlora) == (8, True)
    assert loaded.model.base != load("").model.base
    with pytest.raises(HabitError, match=r"preset: .*'gpu-24gb'"):
        load("preset = 'gpu'")
