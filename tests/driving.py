"""Short ways to do what a sender does."""

import asyncio
import inspect

from habitd.daemon.fast.loop import result
from habitd.daemon.payloads import FeedbackIn, TaskIn
from habitd.daemon.review import owner
from habitd.daemon.review.accounts import Accounts
from habitd.store.errors import HabitError


async def ask(core, text, agent="a", **fields):
    receipt = core.intake.task(core.agents[agent], TaskIn(input=text, **fields))
    await receipt.durable
    return result(await core.fast.finished(agent, receipt.id))


async def grade(core, id, agent="a", **fields):
    await core.intake.feedback(core.agents[agent], FeedbackIn(id=id, **fields)).durable


async def teach(core, answers, agent="a"):
    rows = [{"input": text, "expected": answer} for text, answer in answers.items()]
    return await core.intake.examples(core.agents[agent], rows)


async def add(core, text, agent="a", level="tip"):
    return await owner.add(core.agents[agent], core.log, text, level)


async def tend(core, memory, action, agent="a"):
    await owner.tend(core.agents[agent], core.log, core.reader, memory, action)


async def review(core, agent="a", replays=None):
    await core.reviewer.review(core.agents[agent])
    if replays is not None:
        return await core.reviewer.maintain(core.agents[agent], replays)
    return None


async def memories(core, level=None, agent="a", search=None, everything=False):
    accounts = Accounts(core.agents[agent], core.reader)
    return await accounts.listing(level, search, everything=everything, limit=None)


async def train(core, agent="a"):
    await core.slow.start(core.agents[agent])
    run = core.slow.runs[agent]
    assert run.error is None
    return run.verdict


async def eventually(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while True:
            met = condition()
            if await met if inspect.isawaitable(met) else met:
                return
            await asyncio.sleep(0.02)


async def practise(core, agent="a", *, train=False):
    await core.slow.practise(core.agents[agent], 5, train=train)
    run = core.slow.runs[agent]
    if run.error:
        raise HabitError(run.error)
    return run.verdict


async def invented(core, agent="a"):
    accounts = Accounts(core.agents[agent], core.reader)
    listed = await accounts.listing(None, None, everything=False, limit=None, invented=True)
    return {entry["text"]: entry for entry in listed}


async def evolve(core, agent="a"):
    await core.slow.evolve(core.agents[agent])
    run = core.slow.runs[agent]
    assert run.error is None
    return run.verdict.evolution
