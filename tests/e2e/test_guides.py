"""Each guide's commands as written, but for their ports and a smaller model."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from habitd.daemon.cli.demo.story import free_port
from tests.support.endpoint import listening, saying
from tests.support.tiny import SMALL_MODEL

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
SHOWS = {
    "tickets": ["Imported 5", "queue: billing", "/#token=", "tasks: 2"],
    "sql": ["Invented", "SELECT name FROM products WHERE stock < 5", "Wrote 1 rows"],
    "home-assistant": ['"tool_calls"', "Reading Lamp", "can't help"],
    "upstream": ["billing by upstream", "auto-1, in front of qwen3:32b: 0%", "2 upstream"],
}


@pytest.fixture
def larger_model():
    with listening() as server:
        server.reply = lambda _: saying("billing")
        yield server


@pytest.mark.model
@pytest.mark.parametrize("guide", sorted(path.stem for path in GUIDES.iterdir()))
def test_a_guide_works_as_written(guide, tmp_path, mosquitto, larger_model):
    script = "".join(re.findall(r"```sh\n(.*?)```", (GUIDES / f"{guide}.md").read_text(), re.S))
    more = f"model.base = '{SMALL_MODEL}'\nmqtt.port = {free_port()}\n"
    more += "http.listen = '127.0.0.1:8737'\n" * ("http.listen" not in script)
    script = script.replace('data_dir = "data"\n', f'data_dir = "data"\n{more}')
    in_config = f"s|^port = 1883|port = {free_port()}|; s|:87[3]7|:8737|"
    in_config += f"; s|^# base = .*|base = '{SMALL_MODEL}'|"
    script = re.sub(r"(?m)^.* init --for .*$", rf'\g<0>\nsed -i "{in_config}" config.toml', script)
    script = script.replace(":8737", f":{free_port()}").replace(":1883", f":{mosquitto.port}")
    script = script.replace(":11434", f":{larger_model.server_port}")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (output := tmp_path / "output").open("w") as file:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=tmp_path,
            env=os.environ | path,
            stdout=file,
            stderr=file,
            process_group=0,
        )
    try:
        assert shell.wait() == 0, output.read_text()
    finally:
        with suppress(ProcessLookupError):  # a daemon that a failure has left
            os.killpg(shell.pid, signal.SIGTERM)
    assert [text for text in SHOWS[guide] if text not in output.read_text()] == []
