import pytest

from habitd.daemon.models.llama.placement import GB, layers_that_fit


@pytest.mark.parametrize(
    ("free", "reserved", "layers"),
    [(24, 10, 32), (13, 10, 16), (10, 10, 0), (8, 10, 32), (3, 0, 16)],
)
def test_serving_takes_what_the_trainer_leaves(free, reserved, layers):
    assert layers_that_fit(free * GB, reserved * GB, weights=4 * GB, layers=32) == layers
