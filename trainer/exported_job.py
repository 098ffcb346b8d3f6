"""Runs an exported job, in one process or in all that a launcher starts."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from habitd.daemon.config.job import (
    ADAPTER,
    GGUF,
    JOB,
    MODEL,
    RESULT,
    JobBundle,
    JobReceipt,
    Progress,
    TrainConfig,
    TrainingJob,
    read_bundle_file,
)
from habitd.daemon.models import download
from habitd.store import adapters
from habitd.store.errors import HabitError


def main() -> None:
    parser = argparse.ArgumentParser("python -m habitd.train", description="Run an exported job.")
    parser.add_argument("folder", type=Path, help="from `habitd job export`")
    parser.add_argument("--minutes", type=float, help="in place of the job's own budget")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda", "mps"), default="auto")
    options = parser.parse_args()
    if options.minutes is not None and not 0 < options.minutes < float("inf"):
        parser.error("--minutes must be more than 0")
    try:
        train(options.folder.absolute(), options.minutes, options.device)
    except (HabitError, OSError) as error:
        sys.exit(f"habitd: {error}")


def train(folder: Path, minutes: float | None, device: str) -> None:
    """Runs the job in `folder`. Rank 0 leaves the adapter there."""
    bundle = read_bundle_file(JobBundle, folder / JOB)
    job = _local_job(bundle, folder, minutes or bundle.job.recipe.minutes, device)
    if download.digest(job.base) != bundle.weights:
        raise HabitError(
            f"{job.base} has other weights than the base model that this job was made for: "
            "export it with --with-models"
        )
    # These load torch, which is slow, so the checks come first.
    from habitd.trainer.distributed import ProcessGroup
    from habitd.trainer.run import run

    processes = ProcessGroup.launched(cpu=device == "cpu")
    start, printed = time.monotonic(), set[tuple[str, int]]()

    def clock() -> float:
        return time.monotonic() - start

    def report(progress: Progress) -> None:
        tenth = (progress.stage, int(10 * progress.done))
        if not processes.rank and tenth not in printed:
            printed.add(tenth)
            print(f"{progress.stage}: {progress.done:.0%}", file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix=".training-", dir=folder) as name:
        trained = run(job, Path(name), clock, report, processes=processes)
        processes.close()
        if not processes.rank:
            receipt = JobReceipt(id=bundle.id, weights=bundle.weights, report=trained)
            _write_result(Path(name), folder, receipt)


def _local_job(bundle: JobBundle, folder: Path, minutes: float, device: str) -> TrainingJob:
    """The bundle's job, with this machine's paths, threads and device."""

    def here(name: str, otherwise: str) -> str:
        return str(folder / name) if (folder / name).exists() else otherwise

    job, base, gguf = bundle.job, here(MODEL, bundle.model), folder / GGUF
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    recipe = job.recipe.model_dump() | {"minutes": minutes, "device": device}
    return job.model_copy(
        update={
            "recipe": TrainConfig(**recipe),
            "base": download.weights(base),
            "gguf": gguf if gguf.exists() else download.quantized(base),
            "parent": job.parent and folder / job.parent,
            "threads": min(max((cores or 1) // int(os.getenv("LOCAL_WORLD_SIZE", "1")), 1), 8),
        }
    )


def _write_result(trained: Path, folder: Path, result: JobReceipt) -> None:
    """Writes the receipt last, so that a half-written result cannot be imported."""
    shutil.rmtree(target := folder / ADAPTER, ignore_errors=True)
    target.mkdir(mode=0o700)
    for name in (adapters.WEIGHTS, adapters.SETTINGS):
        (trained / name).replace(target / name)
    (target / RESULT).write_text(result.model_dump_json(), encoding="utf-8")
    print(f"Wrote {target}. Take it to `habitd job import`.")
