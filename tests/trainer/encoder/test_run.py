import pytest
import torch

from habitd.daemon.config.job import EncoderJob, Labelled
from habitd.daemon.outputs.frames import Frame, Inventory
from habitd.trainer.encoder import run
from habitd.trainer.encoder.network import Network
from tests.support import tiny_encoder
from tests.support.devices import DEVICE


@pytest.mark.parametrize(("each", "folds"), [(10, 4), (30, 2), (60, 0)])
def test_the_served_classifier_comes_first_and_no_fold_is_cut_short(
    tmp_path, monkeypatch, each, folds
):
    written = []
    monkeypatch.setattr(run, "_train", lambda *given: (written.append(given[2].name), 5))
    examples = [Labelled(input=text, choice=text, fields={}) for text in "abcdefgh"]
    settings = {"threads": 1, "device": DEVICE, "bf16": False, "seed": 0, "descriptions": {}}
    job = EncoderJob(base=tmp_path, examples=examples, seconds=100, folds=4, **settings)
    run.run_encoder(job, tmp_path, lambda: each * len(written), lambda _: None)
    assert written == ["encoder.onnx", *(f"fold-{n}.onnx" for n in range(folds))]


def test_a_tagger_goes_on_from_one_that_knew_fewer_fields_and_values(tmp_path):
    known = [("brighten hall", Frame("lamp", {"room": "hall", "on": True}))]
    more = [("play 7", Frame("volume", {"level": 7, "loud": True, "on": False})), *known]
    base = tiny_encoder.build(tmp_path)
    old, new = Network(base, Inventory.of(known)), Network(base, Inventory.of(more))
    for weight in old.parameters():
        torch.nn.init.normal_(weight)
    new.go_on_from(old)
    assert all(map(torch.equal, new.body.parameters(), old.body.parameters()))
    # Outside, then level, loud, on and room, where the old one has room and on.
    assert torch.equal(new.tags.weight[[0, 7, 8, 5, 6]], old.tags.weight)
    # None, other and true for loud; none, other, false and true for on.
    assert torch.equal(new.implied.weight[[3, 4, 6]], old.implied.weight)
