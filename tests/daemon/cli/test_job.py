"""Export and import. tests/trainer/test_exported_job.py has the training between them."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from habitd.daemon.config.job import ADAPTER, JOB, RESULT, JobBundle, JobReceipt, read_bundle_file
from habitd.store.adapters import SETTINGS, WEIGHTS
from tests.support.scripted import write_rows


@pytest.fixture
def job(habitd, tmp_path, models):
    """An exported job, with an adapter in it that always says yes."""
    (tmp_path / "config.json").write_text('{"model_type": "qwen2", "num_attention_heads": 1}')
    rows = [{"input": f"question {n}?", "expected": "yes", "subject": f"s{n}"} for n in range(60)]
    habitd("import", "a", write_rows(tmp_path / "rows.jsonl", rows))
    habitd("job", "export", "a", job := tmp_path / "job")

    sent = read_bundle_file(JobBundle, job / JOB)
    (adapter := job / ADAPTER).mkdir()
    name = "base_model.model.model.layers.0.mlp.up_proj.lora_{}.weight"
    save_file({name.format(side): np.ones((2, 2), np.float32) for side in "AB"}, adapter / WEIGHTS)
    (adapter / SETTINGS).write_text('{"lora_alpha": 4}')
    result = JobReceipt(id=sent.id, weights=sent.weights, report={})
    (adapter / RESULT).write_text(result.model_dump_json())
    models.policy.needs_turns = 99
    models.policy.script = lambda _: ["yes"] if models.policy.requests[-1].adapter else None
    return job


def trained_on(job):
    return [one.memory.input for one in read_bundle_file(JobBundle, job / JOB).job.examples]


def test_it_passes_the_gate_here_and_only_once(habitd, job, tmp_path):
    assert job.stat().st_mode & 0o077 == 0
    assert str(tmp_path) not in (job / JOB).read_text()
    verdict = habitd("job", "import", "a", job)
    assert verdict["promoted"] and verdict["fixed"] == 60 - len(trained_on(job)) > 0
    assert habitd("ask", "a", "well?")["adapter"] == "v1"
    assert "already, as v1" in habitd("job", "import", "a", job / "adapter", status=1)["error"]
    assert not habitd("verify")["problems"]

    subject = f"s{trained_on(job)[0].strip('question ?')}"
    assert habitd("forget", "--subject", subject, "--yes")["agents"]["a"]["adapters"] == ["v1"]


def test_an_adapter_that_is_no_better_is_refused(habitd, job, models):
    models.policy.script = lambda _: None
    assert not habitd("job", "import", "a", job)["promoted"]
    assert habitd("ask", "a", "well?")["adapter"] is None


@pytest.mark.parametrize("held_out", [False, True])
def test_an_erasure_bars_the_job_that_held_the_task(habitd, job, held_out):
    n = next(n for n in range(60) if (f"question {n}?" not in trained_on(job)) == held_out)
    erased = habitd("forget", "--subject", f"s{n}", "--yes")["agents"]["a"]
    assert len(erased["jobs"]) == (not held_out)
    habitd("rebuild")
    outcome = habitd("job", "import", "a", job, status=int(not held_out))
    assert outcome["promoted"] if held_out else "was erased since" in outcome["error"]


def test_another_base_or_agent_is_refused(habitd, job, models):
    assert "no record of this job" in habitd("job", "import", "j", job, status=1)["error"]
    models.base, ours = "base-2", models.base
    assert "another base model" in habitd("job", "import", "a", job, status=1)["error"]
    models.base, result = ours, job / ADAPTER / RESULT
    result.write_text(json.dumps(json.loads(result.read_text()) | {"weights": "0" * 64}))
    assert "another base model" in habitd("job", "import", "a", job, status=1)["error"]
    assert habitd("adapter", "list", "a") == []


@pytest.mark.parametrize("name", [WEIGHTS, SETTINGS, RESULT])
def test_a_copy_that_was_cut_short_is_named_and_can_be_made_again(habitd, job, name, tmp_path):
    whole = (path := job / ADAPTER / name).read_bytes()
    path.write_bytes(whole[:-9])
    error = habitd("job", "import", "a", job, status=1)["error"]
    assert "damaged" in error or "not JSON" in error
    assert not [*(tmp_path / "data").glob("transit/*/*")]
    path.write_bytes(whole)
    assert habitd("job", "import", "a", job)["adapter"] == "v1"


def test_mistakes_are_named(habitd, job, tmp_path):
    assert "not empty" in habitd("job", "export", "a", job, status=1)["error"]
    assert "nothing to train" in habitd("job", "export", "j", tmp_path / "j", status=1)["error"]
    assert "no adapter of a is waiting" in habitd("adapter", "gate", "a", status=1)["error"]
    shutil.rmtree(job / ADAPTER)
    assert "no trained adapter" in habitd("job", "import", "a", job, status=1)["error"]
