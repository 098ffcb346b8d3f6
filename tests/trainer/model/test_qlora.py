import pytest
import torch

from habitd.trainer.distill.losses import Target
from habitd.trainer.export import save
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.student import Student
from habitd.trainer.model.updates import Updater
from tests.support import tiny
from tests.support.devices import DEVICE

PATH = TokenPath((5, 6, 7), (8, 9))


@pytest.mark.model
def test_what_is_learnt_in_four_bits_holds_on_the_whole_weights(tmp_path):
    tiny.build("qwen3", base := tmp_path / "base")
    student = Student(base, torch.device(DEVICE), rank=4, parent=None, bf16=False, qlora=True)
    assert any(weight.dtype == torch.uint8 for weight in student.peft.parameters())
    updater = Updater(student)
    losses = [updater.step([[Target(PATH)]], 1e-2) for _ in range(12)]
    assert losses[-1] < losses[0] / 2

    save(student, tmp_path)
    whole = Student(base, torch.device(DEVICE), rank=4, parent=tmp_path, bf16=False)
    assert -whole.likelihoods([[PATH]])[0] / 2 < losses[0] / 2
