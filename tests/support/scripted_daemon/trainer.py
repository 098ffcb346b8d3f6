"""Its adapter says the job's commonest answer."""

import sys
import time
from pathlib import Path
from statistics import mode

from habitd.daemon.config.job import Progress, TrainingJob
from habitd.store.adapters import SERVED, SETTINGS, WEIGHTS

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = TrainingJob.model_validate_json((folder / "job.json").read_bytes())
    for name in (SERVED, WEIGHTS, SETTINGS):
        time.sleep(0.1)
        (folder / name).write_text(mode(str(example.memory.answer) for example in job.examples))
    print(Progress(stage="trained", report={"passes": 1}).model_dump_json(), flush=True)
