"""A real Mosquitto with TLS, client certificates, passwords and the ACL that ships."""

import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

import aiomqtt
import pytest
import trustme

from habitd.daemon.background import running
from habitd.daemon.cli import doctor
from habitd.daemon.config.network import Mqtt
from habitd.daemon.server.mqtt.link import MqttLink
from habitd.store.errors import HabitError
from tests.support.brokers import Mosquitto, Sender
from tests.support.driving import eventually


@pytest.fixture
def login():
    with tempfile.TemporaryDirectory() as name:  # one that the user mosquitto can read
        (folder := Path(name)).chmod(0o755)
        broker, ca = Mosquitto(folder), trustme.CA()
        ca.cert_pem.write_to_path(folder / "ca.pem")
        trustme.CA().cert_pem.write_to_path(folder / "other.pem")
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "both.pem")
        (folder / "password").write_text("s3cret word\n")
        (folder / "users").write_text("habitd:s3cret word\nasker:s3cret word\n")
        subprocess.run(["mosquitto_passwd", "-U", folder / "users"], check=True)
        (folder / "acl").write_text((files("habitd") / "systemd/mosquitto.acl").read_text())
        broker.config.write_text(
            f"listener {broker.port} 127.0.0.1\nrequire_certificate true\ncafile {folder}/ca.pem\n"
            f"certfile {folder}/both.pem\nkeyfile {folder}/both.pem\n"
            f"password_file {folder}/users\nacl_file {folder}/acl\n"
        )
        broker.start()

        def login(username, **changed):
            named = {"password_file": "password", "ca_file": "ca.pem", "cert_file": "both.pem"}
            paths = {key: folder / name for key, name in (named | changed).items()}
            return paths | {"url": f"mqtts://127.0.0.1:{broker.port}", "username": username}

        yield login
        broker.kill()


async def test_an_asker_is_answered_and_cannot_teach(open_core, login):
    async with (
        open_core(mqtt=login("habitd"), agents={"tickets": {}}) as core,
        running((link := MqttLink(core)).run()),
        aiomqtt.Client(**Mqtt(**login("asker")).address) as client,
    ):
        await eventually(link.ready.is_set)
        await client.subscribe("habitd/tickets/#", qos=1)
        first = await (asker := Sender(client)).ask("tickets", "hello")
        await asker.send("tickets/feedback", {"id": first["id"], "expected": "taught"})
        assert (await asker.ask("tickets", "hello"))["output"] == "no idea"
        assert "came back" in await doctor.Doctor(core.config).broker()


async def test_what_is_wrong_with_a_login_is_named(open_core, login, monkeypatch):
    for mqtt, cause in [
        (login("nobody"), "Not authorized"),
        (login("habitd", ca_file="other.pem"), "certificate verify failed"),
        (login("habitd", ca_file="password"), "cannot load mqtt.ca_file"),
    ]:
        async with open_core(mqtt=mqtt) as core, running((link := MqttLink(core)).run()):
            await eventually(lambda: cause in link.problem)  # noqa: B023
    monkeypatch.setattr(doctor, "BROKER_SECONDS", 1)
    async with open_core(mqtt=login("asker")) as core:
        with pytest.raises(HabitError, match="never came back"):
            await doctor.Doctor(core.config).broker()
