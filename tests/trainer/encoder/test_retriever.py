import random

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from habitd.daemon.config.schema import Model
from habitd.daemon.models.embedder import OnnxEmbedder
from habitd.store.errors import HabitError
from habitd.trainer.encoder.encoder import Encoder
from habitd.trainer.encoder.retriever import tune

pytestmark = pytest.mark.model
THINGS = ["lamp", "door", "oven", "fan", "heater", "radio", "kettle", "gate", "pump", "boiler"]


def test_it_learns_what_the_plain_embedder_ignores_and_onnx_agrees(tmp_path):
    plain = OnnxEmbedder(Model().embedder)
    encoder = Encoder(plain.folder, torch.device("cpu"), bf16=False)
    examples = [(f"{thing} {state}", state) for thing in THINGS for state in ("on", "off")] * 10
    assert tune(encoder, examples, random.Random(0), lambda: 0, lambda _: None) >= 5
    save_file(encoder.tuned(), tmp_path / "tuned")
    tuned = plain.tuned(tmp_path / "tuned")

    def lead_of_the_state(embedder):
        asked, *others = map(embedder.embed, ("toaster on", "sauna on", "toaster off"))
        return asked @ others[0] - asked @ others[1]

    assert lead_of_the_state(tuned) > lead_of_the_state(plain) + 0.1
    ours = encoder.embed([encoder.tokens("toaster on")])[0].detach().numpy()
    assert ours @ tuned.embed("toaster on") > 0.999

    save_file({"embeddings.LayerNorm.bias": np.zeros(3, np.float16)}, tmp_path / "other")
    with pytest.raises(HabitError, match="does not fit"):
        plain.tuned(tmp_path / "other")


def test_another_kind_of_embedder_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mpnet"}')
    with pytest.raises(HabitError, match="says `bert`"):
        Encoder(tmp_path, torch.device("cpu"), bf16=False)
