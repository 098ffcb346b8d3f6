import numpy as np
import pytest
from safetensors.numpy import save_file

from habitd.daemon.config.report import TrainingReport
from habitd.daemon.learning.cycle import Cycle
from habitd.daemon.learning.estimate import estimate
from habitd.daemon.models import card
from tests.support.driving import teach, train


async def test_it_is_calculated_until_a_cycle_was_timed(open_core, models, tmp_path, monkeypatch):
    save_file({"w": np.zeros((1000, 3000), np.float16)}, tmp_path / "model.safetensors")
    monkeypatch.setattr("habitd.daemon.learning.estimate.RATES", {"float32": 1e8, "bf16": 1e8})
    train_adapter = models.trainer

    async def timed(*arguments):
        took = {"device": "cpu", "minutes": 3, "passes": 2, "fresh": 100}
        figures = (await train_adapter(*arguments)).model_dump()
        return TrainingReport.model_validate(figures | took | {"retriever": {"minutes": 1}})

    models.trainer = timed
    async with open_core(train={"device": "cpu", "minutes": 90}, model={"threads": 1}) as core:

        async def cost():
            job, _ = await Cycle(core.services, core.agents["a"]).build()
            return estimate(core.agents["a"], job), sum(one.fresh for one in job.examples)

        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        first, count = await cost()
        assert (first.parameters, first.device, first.measured) == (3_000_000, "CPU", False)
        # Four operations for each of 3M weights and of 30 to 50 byte-sized tokens.
        assert 30 < first.pass_minutes * 60 * 1e8 / 12e6 / count < 50
        assert first.minutes == pytest.approx(0.5 + 8 * first.pass_minutes, abs=0.1)

        await train(core)
        assert core.scheduler.states["a"].for_status()["estimate"]["parameters"] == 3_000_000
        await teach(core, {f"another {n}?": "yes" for n in range(30)})
        second, fresh = await cost()
        assert second.measured and second.pass_minutes == round(0.01 * fresh / 0.75, 2)


@pytest.mark.parametrize(
    ("megabytes", "cpu_build", "device"),
    [(8000, False, "GPU"), (2000, False, "CPU"), (8000, True, "CPU")],
)
async def test_it_names_the_gpu_only_if_the_trainer_can_use_it(
    core, monkeypatch, megabytes, cpu_build, device
):
    monkeypatch.setattr(card, "nvidia_cards", lambda: [card.Card("", 8.6, megabytes * 10**6, "")])
    monkeypatch.setattr(card, "torch_is_for_cpu", lambda: cpu_build)
    await teach(core, {f"question {n}?": "yes" for n in range(60)})
    job, _ = await Cycle(core.services, core.agents["a"]).build()
    assert estimate(core.agents["a"], job).device == device
