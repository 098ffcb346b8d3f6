"""An exported job, by real processes."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from habitd.daemon.cli.commands.job import _add_models
from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.config.job import JobReceipt, read_bundle_file
from habitd.daemon.config.schema import Config
from habitd.daemon.learning.jobs import ExportJob, ImportJob
from habitd.daemon.models.gguf.lora import Lora
from habitd.daemon.server.app import Core
from habitd.store.errors import HabitError
from habitd.trainer.exported_job import train
from tests.support import tiny
from tests.support.driving import run, teach

pytestmark = pytest.mark.model
ALONE = (sys.executable, "-m", "habitd.train")


@pytest.fixture
async def exported(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tiny.build("llama", base := tmp_path / "base")
    table = {
        "data_dir": tmp_path / "data",
        "model": {"base": str(base)},
        "train": {"passes": 1, "batch": 3, "distill_share": 0, "rank": 4, "learning_rate": 1e-2},
        "agents": {"a": {"memories": 1, "write": False, "max_output_tokens": 12}},
    }
    table["train"]["bf16"] = False  # Adam would magnify its rounding
    async with Core.open(config := Config.model_validate(table)) as core:
        await teach(core, {f"question {n}?": "yes" + " sir" * (n % 3) for n in range(40)})
        (job := tmp_path / "job").mkdir()
        await run(core, ExportJob(job, None))
        _add_models(config.model, job, always=False)
        yield core, job


async def test_two_processes_make_the_update_of_one_and_it_comes_back(exported, tmp_path):
    core, job = exported
    twin, port = shutil.copytree(job, tmp_path / "twin"), str(free_port())
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2")
    launcher += ("--master-addr", "127.0.0.1", "--master-port", port, "-m", "habitd.train")
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    for command, folder in ((ALONE, twin), (launcher, job)):
        subprocess.run([*command, folder], check=True, env=loopback)

    one, two = (read_bundle_file(JobReceipt, f / "adapter/result.json").report for f in (twin, job))
    assert (one.processes, two.processes) == (1, 2)
    assert one.steps == two.steps and two.loss == pytest.approx(one.loss, abs=1e-3)
    alone, together = (Lora.read(folder / "adapter").updates() for folder in (twin, job))
    for module, (up, down) in alone.items():
        update, difference = up @ down, np.matmul(*together[module]) - up @ down
        assert np.linalg.norm(difference) < 0.01 * np.linalg.norm(update)

    result = await run(core, ImportJob(job / "adapter"))
    assert result.tested > 0 and result.training.processes == 2


async def test_it_is_not_trained_on_other_weights(exported):
    _, job = exported
    weights = job / "model" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(HabitError, match="other weights than the base model"):
        train(job, None, "cpu")
