import json
import subprocess
import sys
from pathlib import Path

import pytest

from habitd.store.experience import HELD_OUT_SHARE, split_hash
from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

SCRIPT = Path(__file__).parents[2] / "bench" / "coevolution.py"


@pytest.mark.model
def test_reflection_keeps_what_evolving_will_not_on_any_database(tmp_path, shop):
    (stream := tmp_path / "stream").mkdir()
    agent = f"output = 'sql'\ndatabase = '{shop}'\nmemories = 0\nmax_output_tokens = 16"
    (stream / "config.toml").write_text(f"model.base = '{SMALL_MODEL}'\n[agents.clerk]\n{agent}")
    held_out = next(text for n in range(99) if split_hash(text := f"sum {n}") < HELD_OUT_SHARE)
    rows = {"the magic number": "SELECT 4711", "lucky": "SELECT 77", held_out: "SELECT 815"}
    write_rows(stream / "train.jsonl", [{"input": k, "expected": v} for k, v in rows.items()])
    write_rows(stream / "test.jsonl", [{"input": "lucky me", "expected": "SELECT 78"}])

    command = [sys.executable, SCRIPT, stream, "--out", tmp_path / "out", "--json"]
    command += ["--parts", "knowledge", "--rows", "evolved", "accept_all"]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert figures["accept_all_notes"] > figures["evolved_notes"] == 0


def test_tokens_are_counted_for_each_right_answer(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from quality.weights import saving

    def scores(tokens, *right):
        return [{"prompt_tokens": tokens, "output_tokens": 10, "correct": one} for one in right]

    figures = saving("saved", scores(50, True, True), scores(90, True, False))
    assert (figures["saved"], figures["saved_from"]) == (pytest.approx(0.7), 200)
