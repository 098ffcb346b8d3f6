import pytest

from habitd.daemon.memory.attribution import grouped, harm, proven, value, weighted_mean
from habitd.store.reader import Sample


def group(picked, passed, **fields):
    sides = [(True, reward) for reward in picked] + [(False, reward) for reward in passed]
    return [Sample(side, 0.5, reward, **fields) for side, reward in sides]


def replays(*pairs):
    made = (group([a], [b], paired=True, seq=n) for n, (a, b) in enumerate(pairs))
    return [sample for pair in made for sample in pair]


def test_the_papers_value():
    first, second = group([1, 1, 0], [0, 0]), group([1], [0, 1])
    assert value("tip", [first]) == pytest.approx(0.16)
    assert value("tip", [first, second]) == pytest.approx(0.2506, abs=1e-4)
    assert value("tool", [first]) == pytest.approx(0.24)


def test_unmeasured_is_not_zero():
    assert value("tip", [group([1, 1], [])]) is None
    assert value("tip", [group([1], [1])]) == 0
    assert value("tip", [[Sample(True, 1.0, 1), Sample(False, 0.1, 0)]]) is None


def test_rare_picks_weigh_more():
    assert weighted_mean([Sample(True, 0.9, 1), Sample(True, 0.1, 0)]) == pytest.approx(0.1)
    assert weighted_mean([Sample(False, 0.9, 1), Sample(False, 0.1, 0)]) == pytest.approx(0.9)


def test_a_better_adapter_is_not_credited_to_a_memory():
    samples = group([], [0, 0], adapter=None) + group([1, 1], [], adapter="v1")
    assert value("tip", grouped(samples)) is None


@pytest.mark.parametrize(
    ("samples", "harmful"),
    [
        (replays((0, 1), (0, 1), (0, 1), (0, 0)), True),
        (replays((0, 1), (0, 1), (1, 1)), False),
        (replays((0, 1), (0, 1), (0, 1), (1, 0)), False),
        (group([0] * 20, [1] * 5), True),
        (group([0] * 20, [1] * 4), False),
        (group([0] * 20, [0] * 20), False),
        (group([0, 1] * 10, [0, 1, 1] * 2), False),
    ],
)
def test_only_clear_evidence_is_harm(samples, harmful):
    assert bool(harm(samples)) == harmful


def test_one_lucky_task_gives_a_value_but_proves_nothing():
    lucky = [Sample(True, 0.1, 1), Sample(False, 0.1, 0)]
    assert value("tip", [lucky]) > 0 and not proven(lucky)
    assert proven(lucky * 6)
    replays = [Sample(picked, 0.5, picked, True, seq=seq) for seq in (1, 2) for picked in (0, 1)]
    assert proven(replays) and not proven(replays[:2])
