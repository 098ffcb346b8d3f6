import pytest
import torch

from habitd.trainer.losses import Advice, cross_entropy, forward_kl
from habitd.trainer.packing import Path, pack, split


def logs(*shares):
    return torch.tensor([shares]).log()


@pytest.mark.parametrize("top", [1, 2])
def test_forward_kl(top):
    teacher = Advice.of(logs(0.9, 0.1), (0,), top)
    assert forward_kl(teacher, logs(0.5, 0.5)).item() == pytest.approx(0.3681, abs=1e-4)


def test_the_largest_disagreement_keeps_its_gradient():
    logits = logs(0.1, 0.9).requires_grad_()
    forward_kl(Advice.of(logs(0.9, 0.1), (0,), 2), logits.log_softmax(-1)).sum().backward()
    assert logits.grad[0].tolist() == pytest.approx([-0.8, 0.8], abs=1e-4)


def test_cross_entropy():
    assert cross_entropy(logs(0.25, 0.75), (0,)).item() == pytest.approx(1.3863, 1e-4)


def test_a_shared_prefix_is_packed_once_and_branches_do_not_see_each_other():
    packed = pack([Path((1, 2), (3, 9)), Path((1, 4), (9,))])
    assert packed.tokens_T.tolist() == [1, 2, 3, 4]
    assert packed.positions_T.tolist() == [0, 1, 2, 1]
    assert packed.sees_TT[3].tolist() == [True, False, False, True]
    assert packed.predictors_A.tolist() == [1, 2, 3]


def test_packs_count_what_is_shared_once_and_split_no_group():
    a, b, c = (Path((1, 2, n), (9,)) for n in (3, 4, 5))
    assert split([[a], [b], [c]], most=4) == [[a, b], [c]]
    assert split([[a], [b, c]], most=3) == [[a], [b, c]]
