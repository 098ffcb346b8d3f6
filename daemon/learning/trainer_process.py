"""Runs the trainer in a process of its own, and relays its progress."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from habitd.daemon.background import BackgroundPauser, kill, spawn
from habitd.daemon.config.job import EncoderJob, OnProgress, Progress, TrainingJob
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.learning.services import OnCheckpoint
from habitd.store.errors import HabitError, Unavailable
from habitd.store.folder import Folder

# glibc hands blocks back to the kernel, and torch then pays a page fault for each page of each
# activation, which costs a quarter of a step on a CPU. So all but the logits stay in the heap; and
# its caches of small blocks are off, as they would pin the gaps between the large ones.
KEEP_MEMORY = (
    "glibc.malloc.mmap_threshold=16000000:glibc.malloc.trim_threshold=4000000000:"
    "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
)


async def run_trainer(
    job: TrainingJob | EncoderJob,
    folder: Path,
    report: OnProgress,
    pauser: BackgroundPauser,
    on_checkpoint: OnCheckpoint | None = None,
    *,
    module: str = "habitd.trainer",
) -> TrainingReport:
    """Leaves the files of what it trained in the folder, and returns the trainer's figures."""
    (folder / "job.json").write_text(job.model_dump_json(by_alias=True), encoding="utf-8")
    seconds = job.seconds if isinstance(job, EncoderJob) else 60 * job.recipe.minutes
    process = await spawn(module, folder, GLIBC_TUNABLES=KEEP_MEMORY)
    stdin = process.stdin
    assert stdin and process.stdout
    pauser.attach(process, lambda seconds: stdin.write(f"{seconds:.3f}\n".encode()))
    try:
        async with pauser.timeout(2 * seconds + 600):
            async for line in process.stdout:
                progress = Progress.model_validate_json(line)
                if progress.error:
                    raise HabitError(f"training failed: {progress.error}")
                if progress.report is not None:
                    return progress.report
                report(progress)
                if progress.checkpoint and on_checkpoint:
                    stage = await on_checkpoint(progress.done, folder)
                    stdin.write(stage.model_dump_json().encode() + b"\n")
        code = await process.wait()
        hint = "it was killed, perhaps for lack of memory" if code == -9 else "its log says why"
        raise Unavailable(f"the trainer stopped with status {code}: {hint}")
    except TimeoutError:
        raise HabitError("the trainer ran far past its minutes, and was stopped") from None
    finally:
        await kill(process)


@contextmanager
def job_folder(data: Folder) -> Iterator[Path]:
    """An empty folder for the trainer, removed afterwards since it holds the owner's text."""
    shutil.rmtree(data.jobs, ignore_errors=True)  # left by a crash
    data.jobs.mkdir()
    try:
        yield data.jobs
    finally:
        shutil.rmtree(data.jobs, ignore_errors=True)
