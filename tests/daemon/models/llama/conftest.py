from contextlib import closing

import pytest

from habitd.daemon.models.gguf.convert import convert
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.template import ChatTemplate


@pytest.fixture(scope="package")
def gguf(tmp_path_factory):
    """Unquantized, so that two ways to the same logits differ by rounding alone."""
    from tests.support import tiny

    folder = tmp_path_factory.mktemp("model")
    tiny.build("llama", folder)
    convert(folder, folder / "model.gguf", quantize=False)
    return folder / "model.gguf"


@pytest.fixture
def template(gguf):
    with closing(Vocabulary(gguf)) as vocabulary:
        yield ChatTemplate(vocabulary)
