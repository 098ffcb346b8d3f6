import os

import pytest
import torch

from habitd.daemon.background import spawn
from habitd.daemon.cli import gpu_doctor
from habitd.daemon.config.schema import Config

PASSES = 'print(\'{"ok": true, "found": "fine"}\', flush=True)\n'


@pytest.mark.model
async def test_the_whole_cycle_runs_on_the_cpu():
    checks = await gpu_doctor.run_checks(Config.model_validate({"train": {"qlora": True}}), "cpu")
    assert [check.name for check in checks if check.ok] == [*gpu_doctor.ADVICE], checks
    assert "QLoRA" in checks[2].found


@pytest.mark.model
def test_it_runs_on_the_gpu_or_says_that_there_is_none(habitd):
    there = torch.cuda.is_available() or torch.mps.is_available()
    checks = habitd("doctor", "--gpu", status=0 if there else 1)["checks"]
    assert [check["name"] for check in checks] == [*gpu_doctor.ADVICE][: 5 if there else 1]
    assert there or "no GPU" in checks[0]["found"] or "CUDA" in checks[0]["found"]


@pytest.mark.parametrize(
    ("script", "step", "cause"),
    [
        (PASSES * 2 + "raise SystemExit(7)", "train", "died, with status 7"),
        (PASSES * 3 + "input()", "sample", "did not end in 2 s"),
        (PASSES * 4, "serve", "not a complete GGUF"),
    ],
)
async def test_the_step_that_failed_is_named_and_is_the_last(
    tmp_path, monkeypatch, script, step, cause
):
    (tmp_path / "scripted_trial.py").write_text(script)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(gpu_doctor, "STEP_SECONDS", 2)
    *passed, failed = await gpu_doctor.run_checks(Config(), module="scripted_trial")
    assert all(check.ok for check in passed)
    assert (failed.name, failed.ok, failed.advice) == (step, False, gpu_doctor.ADVICE[step])
    assert cause in failed.found


@pytest.mark.parametrize(("cpu_build", "ok"), [(False, False), (True, True)])
def test_plain_doctor_tells_of_a_fallback(habitd, tmp_path, monkeypatch, cpu_build, ok):
    said = '{"device": "cpu", "bf16": false, "fallback": "the driver is too old"}'
    (tmp_path / "scripted_probe.py").write_text(f"print({said!r})")
    with (tmp_path / "config.toml").open("a") as file:
        file.write("\n[model]\ngguf = 'missing.gguf'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("habitd.daemon.cli.doctor.spawn", lambda *_: spawn("scripted_probe"))
    monkeypatch.setattr("habitd.daemon.models.card.torch_is_for_cpu", lambda: cpu_build)
    [check] = [one for one in habitd("doctor", status=1)["checks"] if one["name"] == "device"]
    assert check["ok"] == ok and "the driver is too old" in check["found"]
