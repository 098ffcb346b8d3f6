import pytest
import torch

from habitd.trainer.distill.losses import Choice, TeacherLogprobs, forward_kl
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.student import cross_entropy


def logs(*shares):
    return torch.tensor([shares]).log()


@pytest.mark.parametrize("top", [1, 2])
def test_forward_kl(top):
    teacher = TeacherLogprobs.of(logs(0.9, 0.1), (0,), top)
    assert forward_kl(teacher, logs(0.5, 0.5)).item() == pytest.approx(0.3681, abs=1e-4)


def test_the_largest_disagreement_keeps_its_gradient():
    logits = logs(0.1, 0.9).requires_grad_()
    forward_kl(TeacherLogprobs.of(logs(0.9, 0.1), (0,), 2), logits.log_softmax(-1)).sum().backward()
    assert logits.grad[0].tolist() == pytest.approx([-0.8, 0.8], abs=1e-4)


def test_cross_entropy():
    assert cross_entropy(logs(0.25, 0.75), (0,)).item() == pytest.approx(1.3863, 1e-4)


def test_a_choice_is_the_forward_kl_among_its_options_alone():
    paths = (TokenPath((0,), (1,)), TokenPath((0,), (2,)))
    student_AV = torch.tensor([[0.8, 0.1, 0.1]]).log()  # half each, once token 0 is ruled out
    choice = Choice(paths, torch.tensor([0.9, 0.1]).log(), weight=1)
    assert choice.loss([student_AV, student_AV]).item() == pytest.approx(0.3681, abs=1e-4)
