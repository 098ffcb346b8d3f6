import asyncio
import sys
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from habitd.daemon import config
from habitd.daemon.agent.chat import Chat
from habitd.daemon.brake import Brake
from habitd.daemon.core import Core
from habitd.daemon.policy import models
from habitd.daemon.policy.supervisor import Supervisor
from habitd.daemon.policy.worker import Settings
from habitd.daemon.runtime import Runtime
from habitd.daemon.service.lifecycle import Daemon
from habitd.daemon.slow.training import run_trainer
from habitd.store.errors import HabitError
from tests.scripted import Bytes, Words


@asynccontextmanager
async def load(settings):
    gguf, brake = Path("model.gguf"), Brake()
    worker = partial(Supervisor, Settings(gguf=gguf, context=0, threads=1), settings.model.timeout)
    live, background = (worker(one, module="tests.understudy.worker") for one in (None, brake))
    try:
        yield Runtime(gguf, "base-1", Chat(Bytes()), Words(), live, background, brake, background)
    finally:
        await asyncio.gather(live.close(), background.close())


if __name__ == "__main__":
    models.weights = Path
    trainer = partial(run_trainer, module="tests.understudy.trainer")
    read = partial(config.load, Path(sys.argv[1]))
    try:
        asyncio.run(Daemon(read, partial(Core.open, load=load, trainer=trainer)).run())
    except HabitError as error:
        sys.exit(f"habitd: {error}")
