import pytest

from habitd.daemon.stats import mean_test, paired_interval, sign_test, wilson_interval


def test_five_wins_and_no_loss_is_just_significant():
    assert sign_test(5, 0) == pytest.approx(0.031, abs=5e-4)
    assert sign_test(2, 1) == 0.5
    assert sign_test(0, 0) == 1


def test_wilson_interval():
    assert wilson_interval(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_paired_interval():
    # 20/102 -+ 1.96 * sqrt((31/102 - (20/102)^2) / 102)
    assert paired_interval(25, 5, 100) == pytest.approx((0.0961, 0.2961), abs=1e-4)


def test_mean_test():
    assert mean_test([2, -1] * 18) == pytest.approx(0.0243, abs=1e-4)  # z = 0.5 / (1.521 / 6)
    assert mean_test([0] * 30) == mean_test([1] * 5) == mean_test([float("nan")] * 30) == 1
