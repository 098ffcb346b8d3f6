"""The parts that need no peer installed, at toy size."""

from pathlib import Path

import pytest

from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL


@pytest.mark.model
@pytest.mark.usefixtures("mosquitto")  # to skip without it
def test_it_times_a_real_daemon_on_any_stream(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    from common.harness import Stream
    from performance import growth

    monkeypatch.setattr(growth, "SIZES", (40, 400))
    monkeypatch.setattr(growth, "STARTS", 1)
    (tmp_path / "config.toml").write_text(
        f"model.base = '{SMALL_MODEL}'\nagents.zoo.output = 'label'"
    )
    rows = [
        {"input": f"{n} hungry {pet}s", "expected": pet}
        for n in range(20)
        for pet in ("cat", "dog")
    ]
    for split in ("train", "test"):
        write_rows(tmp_path / f"{split}.jsonl", rows)
    figures = growth.measure(Stream(tmp_path, "zoo"))
    assert figures["recall_found"] > 0.95
