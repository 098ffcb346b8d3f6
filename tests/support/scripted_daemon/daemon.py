import asyncio
import sys
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.load import load
from habitd.daemon.learning.trainer_process import run_trainer
from habitd.daemon.models import download
from habitd.daemon.models.llama.supervisor import Supervisor
from habitd.daemon.models.llama.worker import WorkerSettings
from habitd.daemon.server.app import Core
from habitd.daemon.server.lifecycle import Daemon
from habitd.store.errors import HabitError
from tests.support.scripted import Words, runtime


@asynccontextmanager
async def scripted_runtime(settings):
    gguf, pauser = Path("model.gguf"), BackgroundPauser()
    worker = partial(
        Supervisor, WorkerSettings(gguf=gguf, context=0, threads=1), settings.model.timeout
    )
    live, background = (
        worker(one, module="tests.support.scripted_daemon.worker") for one in (None, pauser)
    )
    try:
        yield runtime(live, background, pauser, Words())
    finally:
        await asyncio.gather(live.close(), background.close())


if __name__ == "__main__":
    download.weights = Path
    trainer = partial(run_trainer, module="tests.support.scripted_daemon.trainer")
    read = partial(load, Path(sys.argv[1]))
    try:
        asyncio.run(Daemon(read, partial(Core.open, load=scripted_runtime, trainer=trainer)).run())
    except HabitError as error:
        sys.exit(f"habitd: {error}")
