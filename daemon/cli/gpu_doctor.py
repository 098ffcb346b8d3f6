"""`doctor --gpu`: a tiny cycle on the card, step by step, up to the first that fails."""

import asyncio
import tempfile
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, suppress
from pathlib import Path

from habitd.daemon.background import kill, spawn
from habitd.daemon.cli.doctor import Check
from habitd.daemon.config.job import GGUF, Device, TrainConfig
from habitd.daemon.config.schema import Config
from habitd.daemon.models import trial
from habitd.daemon.models.base import Generation
from habitd.daemon.models.llama.supervisor import Supervisor
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.llama.worker import WorkerSettings
from habitd.daemon.models.template import ChatTemplate
from habitd.store.adapters import SERVED
from habitd.store.errors import HabitError

STEP_SECONDS = 300
ADVICE = {
    "kernel": "Check `nvidia-smi`, and install a torch that fits the card and its driver.",
    "convert": "Check that the temporary folder can be written, and install habitd again.",
    "train": "Free the card's memory, or try train.bf16 = false or train.qlora = false.",
    "sample": 'Try train.bf16 = false, or else train.device = "cpu".',
    "serve": "Free the card's memory, build llama.cpp again for it, or set model.gpu_layers = 0.",
}
BUILD = "To serve on the GPU too, install with CMAKE_ARGS=-DGGML_CUDA=on."


async def run_checks(
    config: Config, device: Device = "auto", *, module: str = "habitd.trainer.trial"
) -> list[Check]:
    """Downloads nothing and keeps nothing. "auto" stands for any GPU, whatever the config says."""
    recipe = TrainConfig(device=device, bf16=config.train.bf16, qlora=config.train.qlora)
    checks = []
    with tempfile.TemporaryDirectory(prefix="habitd-doctor-") as name:
        async with aclosing(_trainers_steps(module, Path(name), recipe)) as results:
            async for step, result in results:
                checks.append(
                    Check(step, result.ok, result.found, None if result.ok else ADVICE[step])
                )
                if not result.ok:
                    return checks
        try:
            checks.append(await _serve(Path(name), config))
        except HabitError as error:
            checks.append(Check("serve", False, str(error), ADVICE["serve"]))
    return checks


async def _trainers_steps(
    module: str, folder: Path, recipe: TrainConfig
) -> AsyncGenerator[tuple[str, trial.StepResult]]:
    process = await spawn(module, folder, recipe.model_dump_json())
    assert process.stdout
    try:
        for step in trial.TRAINER_STEPS:
            result = trial.StepResult(ok=False, found=f"it did not end in {STEP_SECONDS} s")
            with suppress(TimeoutError):
                async with asyncio.timeout(STEP_SECONDS):
                    if line := await process.stdout.readline():
                        result = trial.StepResult.model_validate_json(line)
                    else:
                        died = f"the trainer's process died, with status {await process.wait()}"
                        result = trial.StepResult(ok=False, found=died)
            yield step, result
    finally:
        await kill(process)


async def _serve(folder: Path, config: Config) -> Check:
    wanted = 0 if config.model.gpu_layers == 0 else None
    settings = WorkerSettings(gguf=folder / GGUF, context=256, threads=1, gpu_layers=wanted)
    with closing(Vocabulary(settings.gguf)) as vocabulary:
        template = ChatTemplate(vocabulary)
        requests = trial.requests(template, str(folder / SERVED))
        worker = Supervisor(settings, STEP_SECONDS)
        try:
            pieces = [piece for one in requests async for piece in worker.generate(one)]
        finally:
            await worker.close()
        trial.grade(template, [piece for piece in pieces if isinstance(piece, Generation)])
    placed, right = worker.placement, "llama.cpp gives the same answers with the adapter"
    if placed.layers:
        return Check("serve", True, f"{right}, with {placed.layers} layers on the GPU")
    if placed.fallback:
        raise HabitError(f"{right}, but on the CPU: {placed.fallback}")
    if wanted == 0:
        return Check("serve", True, f"{right}, on the CPU, as model.gpu_layers is 0")
    return Check("serve", True, f"{right}, on the CPU, as it finds no GPU", BUILD)
