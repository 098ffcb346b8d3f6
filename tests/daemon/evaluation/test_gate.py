import pytest

from habitd.daemon.evaluation.gate import Evidence, decide


@pytest.mark.parametrize(
    ("held_out", "fixed", "broke", "tokens", "promoted", "provisional"),
    [
        (100, 5, 0, 100, True, False),
        (100, 4, 0, 100, False, False),
        (100, 12, 8, 100, False, False),
        (100, 3, 3, 70, True, False),
        (100, 2, 3, 70, False, False),
        (10, 2, 1, 100, True, True),
        (10, 1, 1, 70, False, False),
        (10, 6, 0, 100, True, False),
        (0, 0, 0, 0, False, False),
    ],
)
def test_what_is_promoted(held_out, fixed, broke, tokens, promoted, provisional):
    decision = decide(Evidence(held_out, held_out, fixed, broke, tokens, incumbent_tokens=100))
    assert (decision.promoted, decision.provisional) == (promoted, provisional)


def test_it_stops_early_only_on_overwhelming_evidence():
    assert not Evidence(held_out=150, tested=20, fixed=9).settled
    assert Evidence(held_out=150, tested=20, fixed=10).settled
    assert Evidence(held_out=150, tested=20, broke=10).settled


def test_quests_do_not_outvote_the_owners_tasks():
    counts = {"held_out": 60, "tested": 60, "fixed": 30, "broke": 8}
    assert decide(Evidence(**counts)).promoted
    assert not decide(Evidence(**counts, owners_lead=-8)).promoted
