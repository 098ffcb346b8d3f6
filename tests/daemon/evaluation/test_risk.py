import random

import pytest

from habitd.daemon.evaluation.risk import RiskMonitor, likelihood_ratio


def new(max_error=0.05):
    return RiskMonitor(max_error, confidence=0.95, audit_share=0.04)


def feed(monitor, rng, tasks, risk, score=lambda rng: rng.random()):
    """Routes tasks as the cascade does. Returns the losses of those that were served locally."""
    served = []
    for _ in range(tasks):
        sure = score(rng)
        local, loss = monitor.admits(sure), float(rng.random() < risk(sure))
        audit = local and rng.random() < monitor.audit_chance
        if audit or not local:
            monitor.add(sure, loss, monitor.weight(sure), audit)
        served += [loss] * local
    return served


def test_the_bet_is_fair_at_the_bound():
    assert likelihood_ratio(1, mean=0.025, bound=0.05) == 0.5
    assert likelihood_ratio(0, mean=0.025, bound=0.05) == pytest.approx(0.975 / 0.95)
    assert likelihood_ratio(0.05, mean=0.025, bound=0.05) == pytest.approx(1)


def test_a_student_at_the_bound_is_seldom_admitted():
    runs = [feed(new(0.2), random.Random(seed), 1000, lambda _: 0.2) for seed in range(60)]
    assert sum(map(bool, runs)) <= 3


@pytest.mark.parametrize(("max_error", "tasks"), [(0.05, 300), (0.2, 80), (0.5, 30)])
def test_a_faultless_student_is_admitted_but_not_at_once(max_error, tasks):
    monitor, rng = new(max_error), random.Random(0)
    assert not feed(monitor, rng, tasks // 2, lambda _: 0, lambda _: 0.9)
    assert feed(monitor, rng, tasks // 2, lambda _: 0, lambda _: 0.9)
    assert not monitor.admits(0.5)  # no such score was ever compared


@pytest.mark.parametrize("lowest", [0, 0.99])
def test_it_serves_the_scores_that_are_good_however_they_are_calibrated(lowest):
    monitor, border = new(), lowest + 0.3 * (1 - lowest)
    served = feed(
        monitor,
        random.Random(0),
        6000,
        lambda score: 0.01 if score > border else 0.5,
        lambda rng: rng.uniform(lowest, 1),
    )
    assert len(served) > 6000 / 2
    assert sum(served) < 0.05 * len(served)
    assert not monitor.admits(lowest)


def test_a_bad_start_is_not_held_against_a_student():
    monitor, rng = new(), random.Random(0)
    assert not feed(monitor, rng, 2000, lambda _: 0.3)
    assert feed(monitor, rng, 2500, lambda _: 0.005)


def test_tasks_that_always_go_upstream_count_as_audited_ones_do():
    monitor = new()
    assert monitor.weight(0.1) == 1
    for _ in range(300):
        monitor.add(0.9, 0, 1, audit=False)
    assert (monitor.weight(0.9), monitor.weight(0.1), monitor.audit_chance) == (1, 0.5, 0.5)
    for _ in range(1500):
        monitor.add(0.9, 0, 1, audit=True)
    assert (monitor.weight(0.9), monitor.weight(0.1), monitor.audit_chance) == (1, 0.04, 0.04)
    monitor.add(0.9, 1, 1, audit=True)
    assert monitor.audit_chance == 0.25


@pytest.mark.parametrize("seed", range(5))
def test_drift_sends_the_traffic_back_when_audits_are_rare(seed):
    monitor, rng = new(), random.Random(seed)
    feed(monitor, rng, 5000, lambda _: 0.01)
    assert monitor.admits(0.5) and not monitor.alarms
    assert len(feed(monitor, rng, 1000, lambda _: 1 / 3)) <= 300
    assert monitor.threshold is None
