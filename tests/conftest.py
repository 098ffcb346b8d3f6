import sqlite3
from contextlib import closing

import pytest
import structlog

from habitd.daemon.config.schema import Config
from habitd.daemon.server.app import Core
from tests.support.brokers import Mosquitto
from tests.support.endpoint import listening
from tests.support.pupil import Pupil
from tests.support.scripted import Models


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    """No test may meet the developer's own config or data."""
    monkeypatch.delenv("HABITD_CONFIG", raising=False)
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg-config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg-data"))
    monkeypatch.setattr("habitd.daemon.config.load.SYSTEM_CONFIG", tmp_path / "etc" / "config.toml")
    yield
    structlog.reset_defaults()


@pytest.fixture
def models(monkeypatch, tmp_path):
    monkeypatch.setattr("habitd.daemon.models.download.weights", lambda base: tmp_path)
    return Models()


@pytest.fixture
def pupil(models):
    return Pupil(models)


@pytest.fixture
def open_core(tmp_path, models):
    """Opens the same data folder each time, on scripted models, with text agents `a` and `a1`."""

    def open_core(**sections):
        table = {
            "data_dir": tmp_path / "data",
            "http": {"listen": "127.0.0.1:0"},
            "agents": {"a": {}, "a1": {}},
        }
        return Core.open(Config.model_validate(table | sections), models.load, models.trainer)

    return open_core


@pytest.fixture
async def core(open_core):
    async with open_core() as core:
        yield core


@pytest.fixture
def shop(tmp_path):
    """A database's path."""
    with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as db:
        db.executescript(
            "CREATE TABLE stock (item, amount);"
            "INSERT INTO stock VALUES ('bolts', 417), ('nuts', 3),"
            " ('wing nuts', 9), ('o''rings', 5)"
        )
    return tmp_path / "shop.sqlite"


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(tmp_path)
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture
def endpoint():
    with listening() as server:
        yield server


@pytest.fixture
def corridor(tmp_path, monkeypatch):
    """Installs support/corridor.py as a plug-in. Returns the table of an agent that lives there."""
    (info := tmp_path / "site" / "corridor-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: corridor\nVersion: 1\n")
    entry = "[habitd.environments]\ncorridor = tests.support.corridor:open_corridor\n"
    (info / "entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(info.parent)

    def table(options=None, **practice):
        practice |= {"environment": "corridor", "options": options or {}}
        return {"max_steps": 5, "write": False, "memories": 1, "practice": practice}

    return table
