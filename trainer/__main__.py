"""`python -m habitd.trainer FOLDER` runs FOLDER/job.json and leaves the adapter beside it."""

import os
import sys
import threading
import time
from pathlib import Path

from habitd.daemon.agent.job import Job, Progress
from habitd.daemon.child import private_stdout
from habitd.store.errors import HabitError


class Stopwatch:
    """Seconds since the start, less those for which the daemon says that it froze this process."""

    def __init__(self) -> None:
        self._start = time.monotonic()

    def __call__(self) -> float:
        return max(time.monotonic() - self._start, 0)

    def listen(self) -> None:
        """Ends the process once the daemon is gone."""
        with open(0, "rb", buffering=0) as lines:  # a buffer's lock would abort the exit
            for line in lines:
                self._start += float(line)
        os._exit(1)


def main(folder: Path) -> None:
    clock, say = Stopwatch(), private_stdout()
    os.nice(19)  # before any thread starts, so that all of them yield to the daemon's
    threading.Thread(target=clock.listen, daemon=True).start()
    job = Job.model_validate_json((folder / "job.json").read_bytes())

    def report(progress: Progress) -> None:
        say(progress.model_dump_json())

    report(Progress(stage="loading"))
    from habitd.trainer.run import run  # torch starts its threads on import

    try:
        report(Progress(stage="trained", done=1, report=run(job, folder, clock, report)))
    except HabitError as error:
        report(Progress(stage="failed", error=str(error)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
