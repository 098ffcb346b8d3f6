import pytest
import torch

from habitd.trainer.contrast import Contrasted, gate, reward_gap, signal
from habitd.trainer.packing import Path
from habitd.trainer.stages import stage_is_over


@pytest.mark.parametrize(
    ("bare", "informed", "misled", "opened", "expected"),
    [(-2, -1.2, -2.5, 0.4, 0.7616), (-2, -1.2, -1.7, 0, 0.6640), (-2, -4, -1, 1, -0.9951)],
)
def test_the_gate_and_the_signal(bare, informed, misled, opened, expected):
    bare, informed, misled = torch.tensor([[bare], [informed], [misled]])
    assert gate(informed - bare, misled - bare).item() == pytest.approx(opened, abs=1e-4)
    assert signal(bare, informed, misled).item() == pytest.approx(expected, abs=1e-4)


def test_no_gradient_flows_through_the_signal():
    logprobs = torch.tensor([[-2.0, -0.15]], requires_grad=True)
    signal_A = signal(logprobs[:, 0], torch.tensor([-1.2]), torch.tensor([-2.5]))
    benefit = reward_gap([1, 1], [1, 0])
    Contrasted(Path((), (0,)), benefit, signal_A).loss([logprobs]).backward()
    assert logprobs.grad[0].tolist() == pytest.approx([-0.3808, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("gap", "updates", "over"), [(0, 2, False), (0.03, 3, True), (0.04, 4, False), (1, 5, True)]
)
def test_a_stage_ends_early_once_knowledge_adds_nothing(gap, updates, over):
    assert stage_is_over(gap, updates) == over
