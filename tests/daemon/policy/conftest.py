from contextlib import closing

import pytest

from habitd.daemon.agent.chat import Chat
from habitd.daemon.policy.convert import convert
from habitd.daemon.policy.vocabulary import Vocabulary


@pytest.fixture(scope="package")
def gguf(tmp_path_factory):
    """Unquantized, so that two ways to the same logits differ by rounding alone."""
    from tests import tiny

    folder = tmp_path_factory.mktemp("model")
    tiny.build("llama", folder)
    convert(folder, folder / "model.gguf", quantize=False)
    return folder / "model.gguf"


@pytest.fixture
def chat(gguf):
    with closing(Vocabulary(gguf)) as vocabulary:
        yield Chat(vocabulary)
