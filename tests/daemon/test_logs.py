import logging

import pytest

from habitd.daemon.background import running
from habitd.daemon.logs import start_logging
from habitd.daemon.server.mqtt.link import MqttLink
from tests.support.brokers import sender


@pytest.mark.parametrize("text", [False, True])
async def test_text_is_logged_only_on_request(
    open_core, mosquitto, models, capsys, text, monkeypatch
):
    def fail(prompt):
        raise ValueError(prompt)

    monkeypatch.setattr(logging, "lastResort", logging.lastResort)
    start_logging("debug", text=text)
    models.policy.script, secrets = fail, ["in-a-task", "in-an-id", "in-a-refusal", "in-a-library"]
    async with (
        open_core(mqtt={"url": mosquitto.url}) as core,
        sender(mosquitto.port) as owner,
        running((link := MqttLink(core)).run()),
    ):
        await link.ready.wait()
        await owner.send("a/feedback", {"id": secrets[2], "reward": 1})
        await owner.send("a/task", {"input": secrets[0], "id": secrets[1]})
        await owner.next("a/result")
    logging.lastResort.handle(logging.makeLogRecord({"msg": "got %s", "args": (secrets[3],)}))
    logged = capsys.readouterr().err
    assert all(part in logged for part in ("refused a message", "ValueError", "in fail"))
    assert [secret in logged for secret in secrets] == [text] * 4
