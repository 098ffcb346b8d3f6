import math
import random

import numpy as np
import pytest

from habitd.daemon.evaluation.risk import RiskMonitor, likelihood_ratio, percent_above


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


def test_a_rank_is_the_share_of_higher_scores():
    assert percent_above(np.array([0, 6, 0, 1, 1.0])).tolist() == [0, 0, 75, 75, 87]


def logistic(mean):
    return lambda rng: 1 / (1 + math.exp(-rng.gauss(mean, 2.2)))


@pytest.mark.parametrize(
    ("mean", "risk"),
    [(6.0, lambda score: (1 - score) / (1 - 0.95 * score)), (2.0, lambda score: 1 - score)],
    ids=["the scores rise and are no better", "the tasks get harder"],
)
def test_the_bound_holds_again_soon_after_the_scores_have_moved(mean, risk):
    served = []
    for rng in map(random.Random, range(4)):
        feed(monitor := new(), rng, 7000, lambda score: 1 - score, logistic(3.0))
        feed(monitor, rng, 500, risk, logistic(mean))
        served += feed(monitor, rng, 2500, risk, logistic(mean))
    assert len(served) > 3000 and sum(served) < 0.05 * len(served)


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


def test_drift_sends_the_traffic_back_when_audits_are_rare():
    served = []
    for rng in map(random.Random, range(5)):
        feed(monitor := new(), rng, 5000, lambda _: 0.01)
        assert monitor.admits(0.5) and not monitor.alarms
        served.append(len(feed(monitor, rng, 1000, lambda _: 1 / 3)))
        assert monitor.threshold is None
    assert np.mean(served) <= 200 and max(served) <= 400
