import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

SCRIPT = Path(__file__).parents[2] / "bench" / "abilities.py"


def counting(item):
    query = f"SELECT amount FROM stock WHERE item = '{item}'"
    return {"input": f"count the {item}", "expected": query}


@pytest.mark.model
def test_it_shows_what_a_learnt_tool_adds_on_any_database(tmp_path, shop):
    (stream := tmp_path / "stream").mkdir()
    agent = f"output = 'sql'\ndatabase = '{shop}'\nmemories = 0\nmax_output_tokens = 16"
    (stream / "config.toml").write_text(f"model.base = '{SMALL_MODEL}'\n[agents.clerk]\n{agent}")
    write_rows(stream / "train.jsonl", [counting("bolts")])
    write_rows(stream / "test.jsonl", [counting("nuts")])

    command = [sys.executable, SCRIPT, stream, "--out", tmp_path / "out", "--json"]
    done = subprocess.run([*command, "--parts", "ablation"], capture_output=True, check=True)
    figures = json.loads(done.stdout)
    assert (figures["full_gain"], figures["clerk_writing_gain"]) == (1, 1)
    assert figures["clerk_selection_gain"] == 0


def test_the_noise_is_as_stated(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from quality import noise

    rows = [{"input": f"word{n}", "expected": {"name": f"tool{n % 40}"}} for n in range(200)]
    rng = noise.random.Random(0)
    assert sum(a != b for a, b in zip(rows, noise.mislabelled(rows, rng), strict=True)) == 40
    tips = noise.planted(rows, rows, rng)
    assert [len(set(tips[kind])) for kind in ("harmful", "helpful", "useless")] == [10, 20, 200]
    right = {f'For commands like "{r["input"]}", use {r["expected"]["name"]}.' for r in rows}
    assert right.issuperset(tips["helpful"]) and right.isdisjoint(tips["harmful"])
