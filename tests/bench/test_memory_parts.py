import json
import random
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import httpx
import pytest

from habitd.store.experience import HELD_OUT_SHARE, split_hash
from tests.support.endpoint import saying
from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

SCRIPT = Path(__file__).parents[2] / "bench" / "papers.py"


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)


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
    command += ["--parts", "notes", "--rows", "evolved", "accept_all"]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert figures["notes_accept_all_notes"] > figures["notes_evolved_notes"] == 0


def test_the_noise_is_as_stated():
    from quality import noise

    rows = [{"input": f"word{n}", "expected": {"name": f"tool{n % 40}"}} for n in range(400)]
    rng = random.Random(0)
    assert sum(a != b for a, b in zip(rows, noise.mislabelled(rows, rng), strict=True)) == 80
    tips = noise.planted(rows, rows, rng)
    assert [len(set(tips[kind])) for kind in ("harmful", "helpful")] == [100, 100]
    right = {f'For commands like "{r["input"]}", use {r["expected"]["name"]}.' for r in rows}
    assert right.issuperset(tips["helpful"]) and right.isdisjoint(tips["harmful"])


@pytest.mark.parametrize("job", ["expenses", "repairs"])
def test_a_job_with_house_rules_tests_on_new_inputs(tmp_path, job):
    from quality import house_jobs

    stream = house_jobs.written(job, tmp_path)
    train, test = ({row["input"] for row in stream.rows(split)} for split in ("train", "test"))
    assert len(train | test) == house_jobs.TRAIN_ROWS + house_jobs.TEST_ROWS
    assert stream.has_labels and stream.rows("test") == house_jobs.rows(job)[len(train) :]


def test_a_mentor_is_asked_each_question_once(tmp_path, endpoint, monkeypatch):
    from quality import cached_mentor

    endpoint.reply = lambda asked: saying(asked["question"])
    served = nullcontext({"mentor": endpoint.table})
    monkeypatch.setattr(cached_mentor, "mentor_table", lambda _: served)
    for question in "aba":
        with cached_mentor.upstream_table("big", tmp_path) as table:
            body = {"question": question}
            reply = httpx.post(f"{table['url']}/chat/completions", json=body, trust_env=False)
        assert reply.json()["choices"][0]["message"]["content"] == question
    assert len(endpoint.heard) == 2
