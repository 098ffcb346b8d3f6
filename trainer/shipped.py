"""An exported job, by one process or by all that a launcher starts."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from habitd.daemon.config.job import (
    ADAPTER,
    EMBEDDER,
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
from habitd.daemon.models import download, embedder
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
    """The first process leaves the adapter in the folder."""
    sent = read_bundle_file(JobBundle, folder / JOB)
    job = _unpacked(sent, folder, minutes or sent.job.recipe.minutes, device)
    if download.digest(job.base) != sent.weights:
        raise HabitError(
            f"{job.base} has other weights than the base model that this job was made for: "
            "export it with --with-models"
        )
    from habitd.trainer.crew import Crew
    from habitd.trainer.run import run

    crew, start, told = Crew.launched(cpu=device == "cpu"), time.monotonic(), set[object]()

    def report(progress: Progress) -> None:
        if not crew.place and (news := (progress.stage, int(10 * progress.done))) not in told:
            told.add(news)
            print(f"{progress.stage}: {progress.done:.0%}", file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix=".training-", dir=folder) as name:
        figures = run(job, Path(name), lambda: time.monotonic() - start, report, crew=crew)
        crew.disband()
        if not crew.place:
            _deliver(
                Path(name), folder, JobReceipt(id=sent.id, weights=sent.weights, report=figures)
            )


def _unpacked(sent: JobBundle, folder: Path, minutes: float, device: str) -> TrainingJob:
    def here(name: str, otherwise: str) -> str:
        return str(folder / name) if (folder / name).exists() else otherwise

    job, base, gguf = sent.job, here(MODEL, sent.model), folder / GGUF
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return job.model_copy(
        update={
            "recipe": TrainConfig(
                **job.recipe.model_dump() | {"minutes": minutes, "device": device}
            ),
            "base": download.weights(base),
            "gguf": gguf if gguf.exists() else download.quantized(base),
            "parent": job.parent and folder / job.parent,
            "embedder": job.embedder and embedder.files(here(EMBEDDER, sent.embedder)),
            "threads": min(max((cores or 1) // int(os.getenv("LOCAL_WORLD_SIZE", "1")), 1), 8),
        }
    )


def _deliver(trained: Path, folder: Path, result: JobReceipt) -> None:
    """The result comes last, so that half a delivery cannot be imported."""
    shutil.rmtree(target := folder / ADAPTER, ignore_errors=True)
    target.mkdir(mode=0o700)
    for name in (adapters.WEIGHTS, adapters.SETTINGS, adapters.RETRIEVER):
        if (trained / name).exists():
            (trained / name).replace(target / name)
    (target / RESULT).write_text(result.model_dump_json(), encoding="utf-8")
    print(f"Wrote {target}. Take it to `habitd job import`.")
