import pytest

from habitd.trainer.pace import ALL_LEARNT, ALL_PASSES, FLAT, OUT_OF_TIME, Pace


def paced(loss, *, steps_a_pass=10, passes=30, seconds=1e9, start_up=0):
    """Runs a job whose steps take a second. `loss` maps the passes so far to a step's loss."""
    now, rates = [0], []
    pace = Pace(lambda: now[0], seconds, passes)
    now[0] += start_up
    while pace.done < 1:
        rates.append(pace.rate)
        now[0] += 1
        pace.advance(len(rates) / steps_a_pass, loss(pace.steps / steps_a_pass))
    return pace, rates, now[0]


@pytest.mark.parametrize(
    ("loss", "ended", "steps"),
    [
        (lambda passes: 5 - passes if passes < 3 else 0.01, ALL_LEARNT, 50),
        (lambda passes: 5 if passes < 1 else 2, FLAT, 50),
        (lambda passes: 50 * 0.9**passes, ALL_PASSES, 300),
        (lambda passes: None, ALL_PASSES, 300),
    ],
)
def test_it_ends_once_it_no_longer_gains_and_the_rate_falls_first(loss, ended, steps):
    pace, rates, _ = paced(loss)
    assert (pace.ended, pace.steps) == (ended, steps)
    assert max(rates) == 1
    assert rates[-1] < 0.2


def test_one_bad_pass_does_not_end_it():
    pace, *_ = paced(lambda passes: 60 if int(passes) == 2 else 50 * 0.9**passes)
    assert pace.ended == ALL_PASSES


def test_every_example_is_trained_however_low_the_loss():
    pace, *_ = paced(lambda _: 0, steps_a_pass=200)
    assert (pace.ended, pace.steps) == (ALL_LEARNT, 250)


def test_a_few_examples_are_not_judged_on_a_few_steps():
    pace, *_ = paced(lambda _: 3, steps_a_pass=1, passes=100)
    assert (pace.ended, pace.steps) == (FLAT, 40)


def test_the_start_and_the_last_step_lie_inside_the_minutes():
    pace, _, took = paced(lambda _: None, seconds=30.5, start_up=10)
    assert pace.ended == OUT_OF_TIME
    assert 28 < took <= 30.5
