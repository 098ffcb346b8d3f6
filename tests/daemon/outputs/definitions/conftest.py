import pytest

from habitd.daemon.outputs.sql import Database, SqlFormat
from tests.support import shop


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return Database(shop.make(tmp_path_factory.mktemp("shop") / "shop.sqlite"))


@pytest.fixture(scope="module")
def format(database):
    return SqlFormat(database)
