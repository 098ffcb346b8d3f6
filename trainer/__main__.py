"""`python -m habitd.trainer FOLDER` runs FOLDER/job.json and leaves the adapter beside it."""

import os
import sys
import threading
import time
from pathlib import Path

from habitd.daemon.agent.job import Job, Progress
from habitd.daemon.child import private_stdout
from habitd.store.errors import HabitError


def main(folder: Path) -> None:
    start, say = time.monotonic(), private_stdout()
    os.nice(19)  # before any thread starts, so that all of them yield to live tasks
    threading.Thread(target=_exit_with_the_daemon, daemon=True).start()
    job = Job.model_validate_json((folder / "job.json").read_bytes())

    def report(progress: Progress) -> None:
        say(progress.model_dump_json())

    report(Progress(stage="loading"))
    from habitd.trainer.run import run  # torch starts its threads on import

    try:
        report(Progress(stage="trained", done=1, report=run(job, folder, start, report)))
    except HabitError as error:
        report(Progress(stage="failed", error=str(error)))


def _exit_with_the_daemon() -> None:
    os.read(0, 1)  # it never writes, so this returns only when it is gone
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
