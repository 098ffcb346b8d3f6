from itertools import product

import pytest

from habitd.daemon.stats import (
    mean_interval,
    paired_interval,
    sign_flip_test,
    sign_test,
    wilson_interval,
)


def test_five_wins_and_no_loss_is_just_significant():
    assert sign_test(5, 0) == pytest.approx(0.031, abs=5e-4)
    assert sign_test(2, 1) == 0.5
    assert sign_test(0, 0) == 1


def test_wilson_interval():
    assert wilson_interval(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_paired_interval():
    # 20/102 -+ 1.96 * sqrt((31/102 - (20/102)^2) / 102)
    assert paired_interval(25, 5, 100) == pytest.approx((0.0961, 0.2961), abs=1e-4)


@pytest.mark.parametrize(("fixed", "broke"), [(0, 0), (5, 0), (0, 5), (12, 8)])
def test_on_right_and_wrong_answers_the_sign_flip_test_is_the_sign_test(fixed, broke):
    assert sign_flip_test([1] * fixed + [0] * 3 + [-1] * broke) == sign_test(fixed, broke)


@pytest.mark.parametrize("points", [[30, 10, -5, 0, 25, -10, 100, 1], [1, 2, 3], [-1, -2, -3]])
def test_the_sign_flip_test_counts_every_assignment_of_signs(points):
    sums = [*map(sum, product(*((one, -one) for one in points)))]
    as_high = sum(total >= sum(points) for total in sums) / len(sums)
    assert sign_flip_test([one / 100 for one in points]) == pytest.approx(as_high)


def test_mean_interval():
    assert mean_interval([1.0] * 8 + [0.0] * 2) == wilson_interval(8, 10)
    assert mean_interval([0.4, 0.6] * 50) == pytest.approx((0.4736, 0.5264), abs=1e-4)
    assert mean_interval([0.5]) == pytest.approx((0.103, 0.897), abs=1e-3)
