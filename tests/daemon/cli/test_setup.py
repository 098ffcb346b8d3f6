import shutil
import subprocess
from importlib.resources import files

import pytest

from habitd.daemon.config.load import load
from habitd.daemon.models.download import weights
from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

with_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd")


def analyze(*arguments):
    done = subprocess.run(
        ["systemd-analyze", *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_init_keeps_the_password_apart_and_overwrites_nothing(habitd, tmp_path):
    init = ("--config", path := tmp_path / "new" / "config.toml", "init")
    assert "mqtt://HOST" in habitd(*init, "--broker", "http://x", status=1)["error"]
    [_, password] = habitd(*init, "--broker", "mqtts://m%22e:s%40fe@hub.local")["files"]
    address = load(path).mqtt.address
    assert [address[key] for key in ("hostname", "port", "username", "password")] == [
        "hub.local",
        8883,
        'm"e',
        "s@fe",
    ]
    assert "s%40fe" not in path.read_text()
    assert path.with_name(password.rpartition("/")[2]).stat().st_mode & 0o077 == 0
    assert "exists already" in habitd(*init, status=1)["error"]


def test_init_for_mosquitto_writes_where_commands_look(habitd, monkeypatch, tmp_path):
    monkeypatch.delenv("HABITD_CONFIG")
    [_, advised] = habitd("--data-dir", tmp_path / "here", "init", "--mosquitto")["files"]
    assert load().mqtt.url == "mqtt://127.0.0.1:1883"
    assert load().data_dir == tmp_path / "here"
    assert advised.endswith("mosquitto.conf")


@with_systemd
@pytest.mark.parametrize("flags", [(), ("--user",)])
def test_a_unit_verifies_is_hardened_and_leaves_a_gpu_usable(habitd, tmp_path, monkeypatch, flags):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    (odd := tmp_path / '50% "of" $HOME').mkdir()
    (odd / "c.toml").write_text("data_dir = 'd'\ntokens.t = { file = 't', scopes = ['ask'] }")
    habitd("--config", odd / "c.toml", "service", "install", *flags, "--into", tmp_path)
    text = (unit := tmp_path / "habitd.service").read_text()
    analyze(*flags, "verify", "--recursive-errors=no", unit)  # or a misspelt key only warns
    analyze(*flags, "security", "--offline=true", "--threshold=25", unit)
    assert f'--config "{tmp_path}/50%% \\"of\\" $$HOME/c.toml" serve' in text
    assert f'ReadWritePaths="{tmp_path}/50%% \\"of\\" $HOME/d"' in text
    assert ("LoadCredential=tokens.t.file:" in text) == (not flags)
    assert (
        "\nExecStartPre=-+nvidia-modprobe -u -c=0\n" in text
    )  # outside the sandbox, if it is there
    hiding = ("PrivateDevices", "DevicePolicy", "ProtectClock", "ProcSubset", "MemoryDeny")
    assert not any(line.startswith(hiding) for line in text.splitlines())


@with_systemd
def test_the_shipped_unit_is_hardened():
    analyze(
        "security", "--offline=true", "--threshold=25", files("habitd") / "systemd/habitd.service"
    )


def test_doctor_names_each_fault_and_what_to_do(habitd, tmp_path, mosquitto):
    (path := tmp_path / "config.toml").write_text("[modle]")
    assert "did you mean `model`" in habitd("doctor", status=1)["checks"][0]["found"]
    path.write_text(f"""
        data_dir = "config.toml/data"
        model.gguf = "missing.gguf"
        mqtt.port = {mosquitto.port}
        train.device = "mps"
        tokens.t = {{ file = "missing", scopes = ["ask"] }}
    """)
    checks = habitd("doctor", status=1)["checks"]
    failed = [check["name"] for check in checks if not check["ok"] and check["advice"]]
    assert failed == ["model", "broker", "disk", "device", "tokens"]


@pytest.mark.model
def test_doctor_runs_the_model_and_sees_an_adapter_of_another_base(habitd, tmp_path, monkeypatch):
    monkeypatch.setattr("habitd.daemon.models.download.weights", weights)  # the real ones again
    with (tmp_path / "config.toml").open("a") as file:
        file.write(f"\n[model]\nbase = '{SMALL_MODEL}'")
    assert habitd("doctor")["ok"]
    rows = ({"input": f"question {n}", "expected": "yes"} for n in range(60))
    habitd("import", "a", write_rows(tmp_path / "rows", rows))
    habitd("train", "a")
    [failed] = [check for check in habitd("doctor", status=1)["checks"] if not check["ok"]]
    assert "another base model" in failed["found"]


def test_init_for_home_assistant_declares_the_voice_agent(habitd, tmp_path):
    init = ("--config", path := tmp_path / "new" / "config.toml", "init", "--for", "home-assistant")
    assert habitd(*init)["files"] == [str(path)]
    habitd(*init, "--agent", "maison", "--language", "fr")
    agents = load(path).agents
    assert {name: one.house.languages for name, one in agents.items()} == {
        "home": ("en", "de"),
        "maison": ("fr",),
    }
    assert agents["home"].follow_ups
    assert "has an agent home already" in habitd(*init, status=1)["error"]
    assert "language" in habitd(*init, "--agent", "b", "--language", "english", status=1)["error"]
    assert load(path).agents == agents
