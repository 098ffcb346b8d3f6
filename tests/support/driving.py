"""Short ways to do what a sender does."""

import asyncio
import inspect

from habitd.daemon.agent.payloads import FeedbackIn, TaskIn
from habitd.daemon.learning.jobs import EvolveJob, PractiseJob, TrainJob
from habitd.daemon.tasks import curation
from habitd.daemon.tasks.explain import MemoryInspector
from habitd.daemon.tasks.worker import result
from habitd.store.errors import HabitError


async def ask(core, text, agent="a", **fields):
    receipt = core.intake.task(core.agents[agent], TaskIn(input=text, **fields))
    await receipt.durable
    return result(await core.workers.finished(agent, receipt.id))


async def grade(core, id, agent="a", **fields):
    await core.intake.feedback(core.agents[agent], FeedbackIn(id=id, **fields)).durable


async def teach(core, answers, agent="a"):
    rows = [{"input": text, "expected": answer} for text, answer in answers.items()]
    return await core.intake.examples(core.agents[agent], rows)


async def add(core, text, agent="a", level="tip"):
    return await curation.add(core.agents[agent], core.log, core.reader, text, level)


async def edit_memory(core, memory, action, agent="a"):
    await curation.edit(core.agents[agent], core.log, core.reader, memory, action)


async def review(core, agent="a", replays=None):
    await core.reviewer.review(core.agents[agent])
    if replays is not None:
        return await core.reviewer.maintain(core.agents[agent], replays)
    return None


async def memories(core, level=None, agent="a", search=None, everything=False):
    accounts = MemoryInspector(core.agents[agent], core.reader)
    return await accounts.listing(level, search, everything=everything, limit=None)


async def run(core, job, agent="a"):
    """Returns the job's result, or raises its error."""
    await core.scheduler.start(core.agents[agent], job)
    if (state := core.scheduler.states[agent]).error:
        raise HabitError(state.error)
    return state.result


async def train(core, agent="a"):
    return await run(core, TrainJob(), agent)


async def eventually(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while True:
            met = condition()
            if await met if inspect.isawaitable(met) else met:
                return
            await asyncio.sleep(0.02)


async def practise(core, agent="a", *, train=False):
    return await run(core, PractiseJob(5, train), agent)


async def invented(core, agent="a"):
    accounts = MemoryInspector(core.agents[agent], core.reader)
    listed = await accounts.listing(None, None, everything=False, limit=None, invented=True)
    return {entry["text"]: entry for entry in listed}


async def evolve(core, agent="a"):
    return await run(core, EvolveJob(), agent)
