from collections import Counter

import pytest
import torch
from pytest import approx

from habitd.trainer.model.packing import TokenPath
from habitd.trainer.rl.grpo import (
    KL_WEIGHT,
    GrpoTerm,
    clipped_loss,
    kl_estimate,
    label_scores,
    outcome_scores,
    reward_variance,
    step_advantages,
)

RUNS = [[True, False, True], [False, False]]


def test_labels_and_outcome_are_normalised_apart_and_fused():
    assert label_scores(RUNS)[0] == approx([1.4142, -0.7071, 1.4142], abs=1e-4)
    first, second = step_advantages([1, 0], RUNS)
    assert first == approx([1.2121, 1.0707, 1.1414], abs=1e-4)
    assert second == approx([-1.1414, -1.0707], abs=1e-4)


def test_a_masked_step_earns_nothing_and_changes_no_other():
    masked = label_scores([[True, None, False, True], [False, False], [None]])
    plain = label_scores(RUNS)
    assert masked == [[plain[0][0], 0, *plain[0][1:]], plain[1], [0]]


def test_without_labels_it_is_plain_grpo_and_equal_rewards_teach_nothing():
    assert step_advantages([1, 0], [[None, None], [None]]) == [[1, 1], [-1]]
    assert outcome_scores([1, 1, 1]) == [0, 0, 0]
    assert step_advantages([0, 0], [[False], [False, False]]) == [[0], [0, 0]]


def test_a_task_that_is_solved_only_sometimes_is_preferred():
    assert (
        reward_variance(4, 8)
        > reward_variance(0, 0)
        > reward_variance(0, 8)
        == reward_variance(8, 8)
    )


@pytest.mark.parametrize(
    ("ratio", "advantage", "guided", "loss"),
    [
        (1.5, 1, False, -1.28),
        (1.5, 1, True, -1.5),
        (2.0, 1, True, -1.6),
        (0.5, -1, False, 0.8),
        (9.0, -1, False, 3),
    ],
)
def test_the_clip(ratio, advantage, guided, loss):
    assert clipped_loss(torch.tensor([ratio]), advantage, guided=guided).item() == approx(loss)


def gradient(old, reference, advantage, guided):
    ours, counts = torch.tensor([[0.6]]).log().requires_grad_(), Counter()
    scores = (torch.tensor([share]).log() for share in (old, reference))
    GrpoTerm(TokenPath((0,), (0,)), advantage, guided, *scores, counts).loss([ours]).backward()
    return ours.grad.item(), counts["widened_tokens"]


def test_only_a_guided_token_still_learns_at_one_and_a_half_times_its_old_probability():
    assert gradient(0.4, 0.6, 1, guided=True) == (approx(-1.5), 1)
    assert gradient(0.4, 0.6, 1, guided=False) == (0, 0)


def test_the_penalty_pulls_towards_the_reference():
    half, quarter = torch.tensor([0.5, 0.25]).log()
    assert kl_estimate(half, quarter).item() == approx(0.1931, abs=1e-4)
    assert gradient(0.6, 0.3, 0, guided=False)[0] == approx(KL_WEIGHT / 2)
