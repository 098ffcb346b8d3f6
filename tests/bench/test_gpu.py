"""bench/gpu.py, at toy size on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "bench" / "gpu.py"
ABSENT = (
    "pydantic",
    "structlog",
    "llama_cpp",
    "llguidance",
    "gguf",
    "platformdirs",
    "bitsandbytes",
)


@pytest.mark.model
def test_both_loops_learn_alike_without_habitds_other_dependencies(tmp_path):
    blocking = f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))"
    (tmp_path / "sitecustomize.py").write_text(blocking)
    flags = ["--device", "cpu", "--shape", "tiny", "--steps", "2", "--float32", "--json"]
    bare = os.environ | {"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    said = subprocess.check_output([sys.executable, SCRIPT, *flags], cwd=tmp_path, env=bare)
    ours, plain = json.loads(said)["loops"].values()
    assert ours["losses"] == pytest.approx(plain["losses"], abs=2e-4)
    assert all(one["tokens_per_second"] > 0 < one["peak_gb"] for one in (ours, plain))
    assert not [*tmp_path.glob("habitd-bench-*")]
