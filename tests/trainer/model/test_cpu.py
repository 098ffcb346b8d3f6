import copy

import torch

from habitd.trainer.model.cpu import use_onednn


def test_outputs_and_gradients_are_those_of_torch():
    plain = torch.nn.Sequential(torch.nn.Linear(8, 24), torch.nn.Linear(24, 16, bias=False))
    plain[1].requires_grad_(False)
    use_onednn(fast := copy.deepcopy(plain))
    input = torch.randn(1, 5, 8)
    for model in (plain, fast):
        model(input).square().sum().backward()
    torch.testing.assert_close(fast(input), plain(input))
    torch.testing.assert_close(fast[0].weight.grad, plain[0].weight.grad)
