"""`python -m habitd.trainer FOLDER` runs FOLDER/job.json and leaves what it trained beside it."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Queue

from pydantic import TypeAdapter

from habitd.daemon.background import private_stdout
from habitd.daemon.config.job import EncoderJob, Progress, Stage, TrainingJob
from habitd.store.errors import HabitError


class Stopwatch:
    """Seconds since the start, less those for which the daemon paused this process."""

    def __init__(self) -> None:
        self._start = time.monotonic()

    def __call__(self) -> float:
        return max(time.monotonic() - self._start, 0)

    def deduct(self, seconds: float) -> None:
        self._start += seconds


def listen(clock: Stopwatch, stages: Queue[Stage]) -> None:
    """Reads stages and paused seconds from the daemon. Ends the process once the daemon is gone."""
    with open(0, "rb", buffering=0) as lines:  # a buffer's lock would abort the exit
        for line in lines:
            if line.startswith(b"{"):
                stages.put(Stage.model_validate_json(line))
            else:
                clock.deduct(float(line))
    os._exit(1)


def main(folder: Path) -> None:
    clock, say, stages = Stopwatch(), private_stdout(), Queue[Stage]()
    os.nice(19)  # before any thread starts, so that all of them yield to the daemon's
    with suppress(OSError):  # when memory runs out, the kernel ends this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=listen, args=(clock, stages), daemon=True).start()
    jobs = TypeAdapter[TrainingJob | EncoderJob](TrainingJob | EncoderJob)
    job = jobs.validate_json((folder / "job.json").read_bytes())

    def report(progress: Progress) -> None:
        say(progress.model_dump_json())

    report(Progress(stage="loading"))
    try:  # torch starts its threads on import
        if isinstance(job, EncoderJob):
            from habitd.trainer.encoder.run import run_encoder

            trained = run_encoder(job, folder, clock, report)
        else:
            from habitd.trainer.run import run

            trained = run(job, folder, clock, report, stages.get)
        report(Progress(stage="trained", done=1, report=trained))
    except HabitError as error:
        report(Progress(stage="failed", error=str(error)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
