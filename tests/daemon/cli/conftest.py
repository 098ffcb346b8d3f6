import functools
import json
import sys

import pytest

from habitd.daemon.cli.app import main
from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.logs import start_logging
from habitd.daemon.server.app import Core


@pytest.fixture
def habitd(tmp_path, monkeypatch, capsys, models):
    (tmp_path / "config.toml").write_text(
        f"data_dir = 'data'\nmqtt.port = {free_port()}\nhttp.listen = '127.0.0.1:0'\n"
        "[agents.a]\n[agents.j]\noutput = 'json'"
    )
    monkeypatch.setenv("HABITD_CONFIG", str(tmp_path / "config.toml"))
    scripted = functools.partial(Core.open, load=models.load, trainer=models.trainer)
    monkeypatch.setattr(Core, "open", scripted)
    start_logging()  # or a daemon in this process logs to stdout until the first command does this

    def habitd(*arguments, status=0, as_json=True):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["habitd", *map(str, arguments), *["--json"] * as_json])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return json.loads(out) if as_json else out + err

    return habitd
