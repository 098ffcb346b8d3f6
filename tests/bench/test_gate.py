import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

SCRIPT = Path(__file__).parents[2] / "bench" / "gate.py"


def candidate(fixed, broke):
    """Of 100 rows, with 3 held out."""
    old = [0] * fixed + [1] * (100 - fixed)
    new = [1] * (100 - broke) + [0] * broke
    scored = {side: [[one, None, 9] for one in own] for side, own in (("old", old), ("new", new))}
    return {"held_out": 3} | scored


def test_live_tasks_keep_a_gain_that_few_held_out_tasks_lose(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from gating import replay

    found = [candidate(20, 5), candidate(5, 20)]
    gains = [*map(replay.gain, found)]
    assert gains == [0.15, -0.15]

    def captured(gate):
        served = [replay.served(one, gate, live=100, draws=200) for one in found]
        return replay.captured("captured", gains, served)["captured"]

    assert captured(replay.ours) > 0.95 and captured(replay.held_out_alone) < 0.5
    assert captured(lambda *_: True) == 0


@pytest.mark.model
def test_it_scores_a_real_and_a_shuffled_candidate_on_any_stream(tmp_path):
    (stream := tmp_path / "stream").mkdir()
    agent = "output = 'label'\nlabels = ['odd', 'even']\nmemories = 0"
    (stream / "config.toml").write_text(f"model.base = '{SMALL_MODEL}'\n[agents.sorter]\n{agent}")
    rows = [{"input": f"number {n}", "expected": ("even", "odd")[n % 2]} for n in range(24)]
    write_rows(stream / "train.jsonl", rows[:20])
    write_rows(stream / "test.jsonl", rows[20:])

    sizes = ("--sizes", "20", "--harmful-size", "20", "--minutes", "0.02", "--draws", "5")
    command = [sys.executable, SCRIPT, stream, "--out", tmp_path / "out", "--json", *sizes]
    done = subprocess.run([*command, "--parts", "candidates"], capture_output=True, check=True)
    assert {"gain_sorter_20_real", "gain_sorter_20_shuffled"} <= {*json.loads(done.stdout)}
    [kept] = (tmp_path / "out").rglob("candidates-*.json")
    for one in json.loads(kept.read_text()):
        assert len(one["new"]) == 4 and all(-50 < row[1] <= 0 for row in one["new"])
