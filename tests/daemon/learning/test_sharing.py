from contextlib import asynccontextmanager
from dataclasses import replace

from tests.support.driving import teach, train


async def test_a_cycles_trainer_runs_in_the_runtimes_share_of_the_gpu(open_core, models):
    load, jobs_done = models.load, []

    @asynccontextmanager
    async def training():
        jobs_done.append(len(models.jobs))
        yield
        jobs_done.append(len(models.jobs))

    @asynccontextmanager
    async def watched(config):
        async with load(config) as runtime:
            yield replace(runtime, training=training)

    models.load = watched
    async with open_core() as core:
        await teach(core, {f"question {n}?": "yes" for n in range(60)})
        await train(core)
    assert jobs_done == [0, 1]
