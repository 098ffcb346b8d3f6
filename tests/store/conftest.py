import pytest

from habitd.store.folder import Folder


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "data")
    with folder.locked():
        yield folder
