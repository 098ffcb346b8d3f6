import pytest

from habitd.daemon.outputs.sql import Database
from habitd.daemon.outputs.sql_guided import GuidedSqlFormat
from tests.support import shop


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return Database(shop.make(tmp_path_factory.mktemp("shop") / "shop.sqlite"))


@pytest.fixture(scope="module")
def format(database):
    return GuidedSqlFormat(database)
