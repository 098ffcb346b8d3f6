import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

SCRIPT = Path(__file__).parents[2] / "bench" / "learning.py"


@pytest.mark.model
def test_it_scores_any_stream_and_resumes_only_the_same_run(tmp_path, monkeypatch):
    (stream := tmp_path / "data" / "pets").mkdir(parents=True)
    config = f"model.base = '{SMALL_MODEL}'\nagents.zoo.output = 'label'"
    (stream / "config.toml").write_text(config)
    write_rows(stream / "train.jsonl", [{"input": "hello", "expected": "dog"}])
    write_rows(stream / "test.jsonl", [{"input": x, "expected": x} for x in ("dog", "cat")])

    def run():
        command = [sys.executable, SCRIPT, stream.parent, "--out", tmp_path / "out", "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return json.loads(done.stdout), done.stderr

    (figures, _), (again, work) = run(), run()
    assert (figures["zoo_served"], figures["zoo_promoted"]) == (0.5, 0)
    assert (again, work) == (figures, "")

    monkeypatch.syspath_prepend(SCRIPT.parent)
    from common.harness import ResultCache, Stream

    def folder(minutes):
        return ResultCache(tmp_path / "out", Stream(stream, "zoo"), minutes).folder

    first = folder(1)
    assert folder(1) == first != folder(2)
    (stream / "config.toml").write_text(f"{config}\ntrain.rank = 8")
    assert folder(1) != first
