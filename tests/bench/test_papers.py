import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

SCRIPT = Path(__file__).parents[2] / "bench" / "papers.py"


@pytest.mark.model
def test_practice_answers_what_no_example_showed_on_any_database(tmp_path, shop):
    (stream := tmp_path / "stream").mkdir()
    agent = f"output = 'sql'\ndatabase = '{shop}'\nmemories = 1\nmax_output_tokens = 16"
    (stream / "config.toml").write_text(f"model.base = '{SMALL_MODEL}'\n[agents.clerk]\n{agent}")
    bolts = "SELECT amount FROM stock WHERE item = 'bolts'"
    write_rows(stream / "train.jsonl", [{"input": "count the bolts", "expected": bolts}])
    mean = {"input": "what is the average amount of all stocks", "expected": "SELECT 108.5"}
    write_rows(stream / "test.jsonl", [mean])

    command = [sys.executable, SCRIPT, stream, "--out", tmp_path / "out", "--json"]
    done = subprocess.run([*command, "--parts", "sql"], capture_output=True, check=True)
    assert json.loads(done.stdout)["sql_with_practice"] == 1
    reported = subprocess.run([*command, "--report"], capture_output=True, check=True)
    assert json.loads(reported.stdout) == json.loads(done.stdout)
