"""One agent's trouble holds up no other, and whoever waits for a task is woken."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest

from habitd.daemon.agent.payloads import ForgetIn, TaskIn
from habitd.daemon.background import kill, running, spawn
from habitd.daemon.models.base import BATCH
from habitd.store.errors import Busy, NotFound, Unavailable
from habitd.store.events import ChatContext
from habitd.store.records import Call, Step
from tests.support.driving import ask, eventually

SERVER = Path(__file__).parents[2] / "support" / "mcp_shop.py"


def only_for(models, agent, action):
    """Makes the model await `action()` before it answers this agent."""

    async def before_answering():
        if models.policy.requests[-1].agent == agent:
            await action()

    models.policy.before_answering = before_answering


async def submit(core, id, text="hello"):
    await core.intake.task(core.agents["a"], TaskIn(id=id, input=text)).durable


async def waiter(core, id):
    """A caller that has begun to wait for this task of agent `a`."""
    waiting = asyncio.create_task(core.workers.finished("a", id))
    await asyncio.sleep(0)
    assert not waiting.done()
    return waiting


async def soon(work):
    """Fails, where a lost wake-up would hang."""
    return await asyncio.wait_for(work, 20)


@pytest.fixture
def hung_tool(open_core, models, tmp_path):
    """Opens a core in which task 1 of agent `a` waits for a real MCP server's reply."""

    @asynccontextmanager
    async def hung_tool():
        orders = tmp_path / "orders"
        shop = {"command": [sys.executable, str(SERVER), str(orders)], "timeout": 600}
        acting = {"max_steps": 4, "execute": ["shop"], "max_prompt_tokens": 2000}
        models.policy.script = lambda text: ['CALL order {"item": "slow"}'] * ("hang" in text)
        async with open_core(
            toolboxes={"shop": shop}, agents={"a": acting, "b": {}, "0": {}}
        ) as core:
            await submit(core, "1", "hang")
            await eventually(orders.exists)
            yield core
            assert [step.result for step in core.reader.task("a", "1").steps] == [None]

    return hung_tool


async def test_a_hung_tool_holds_up_no_other_agents_task_or_erasure(hung_tool):
    async with hung_tool() as core:
        assert (await soon(ask(core, "hello", "b", id="2")))["output"] == "no idea"
        assert (await soon(core.eraser.forget("b", ForgetIn(id="2", confirm=True))))["erased"]


async def test_an_erasure_that_waits_for_a_hung_tool_lets_its_other_agents_work(hung_tool):
    async def pause():
        async with core.workers.paused(["0", "a"]):
            pass

    async with hung_tool() as core, running(pause()) as pausing:
        await asyncio.sleep(0)
        assert (await soon(ask(core, "hello", "0")))["output"] == "no idea"
        assert not pausing.done()


async def test_background_work_is_paused_during_decoding_but_not_during_a_tool_call(
    hung_tool, models
):
    async with hung_tool() as core:
        core.runtime.pauser.attach(child := await spawn("json.tool"))
        status, release = psutil.Process(child.pid).status, asyncio.Event()
        try:
            await soon(core.runtime.pauser.resumed())
            models.policy.before_answering = release.wait
            asking = asyncio.create_task(ask(core, "hello", "b"))
            await eventually(lambda: status() == "stopped")
            release.set()
            await soon(asking)
            await eventually(lambda: status() != "stopped")
        finally:
            await kill(child)


async def test_an_outage_of_one_agent_fails_only_its_own_callers(core, models):
    async def fail():
        raise Unavailable("its adapter cannot be loaded")

    only_for(models, "a", fail)
    with pytest.raises(Unavailable, match="Task 1 is stored"):
        await soon(ask(core, "hello", id="1"))
    assert (await soon(ask(core, "hello", "a1")))["output"] == "no idea"
    assert core.outages() == ["answering a is failing: its adapter cannot be loaded"]
    assert core.reader.queued("a") == 1


async def test_a_flood_neither_delays_nor_refuses_another_agents_task(open_core, models):
    flood, permits = 5 * BATCH, asyncio.Semaphore(0)
    only_for(models, "a", permits.acquire)
    async with open_core(limits={"queue": flood}) as core:
        await asyncio.gather(*(submit(core, str(number)) for number in range(flood)))
        with pytest.raises(Busy):
            await submit(core, "one too many")
        assert (await soon(ask(core, "hello", "a1")))["output"] == "no idea"
        assert core.reader.queued("a") == flood
        for _ in range(flood):
            permits.release()
        await soon(core.workers.finished("a", str(flood - 1)))


async def test_an_erasure_pauses_only_its_own_agent(core, monkeypatch):
    async def slowly(owed):
        clearing.set()
        await release.wait()
        await erase(owed)

    clearing, release, erase = asyncio.Event(), asyncio.Event(), core.projection.erase
    monkeypatch.setattr(core.projection, "erase", slowly)
    await ask(core, "a secret", id="1")
    erasing = asyncio.create_task(core.eraser.forget("a", ForgetIn(id="1", confirm=True)))
    await soon(clearing.wait())
    await submit(core, "2")
    assert (await soon(ask(core, "hello", "a1")))["output"] == "no idea"
    assert core.reader.task("a", "2").state == "waiting"
    release.set()
    await soon(asyncio.gather(erasing, core.workers.finished("a", "2")))


async def test_an_erasure_wakes_the_caller_of_a_waiting_task(core, models):
    release = asyncio.Event()
    models.policy.before_answering = release.wait
    await submit(core, "1")
    await eventually(lambda: models.policy.requests)
    await submit(core, "2", "a secret")
    waiting = await waiter(core, "2")
    erasing = asyncio.create_task(core.eraser.forget("a", ForgetIn(id="2", confirm=True)))
    await eventually(core.reviewer.lock.locked)  # the erasure is next in line for the worker
    release.set()
    with pytest.raises(NotFound, match="erased"):
        await soon(waiting)
    await erasing


async def test_the_caller_of_an_erased_task_never_gets_the_answer_of_one_with_its_id(core):
    async with core.workers.paused(["a"]):
        await submit(core, "1", "a secret")
        waiting = await waiter(core, "1")
        [scope] = await core.eraser.plan([("a", 1)])
        await core.log.append(*scope.facts())
        await submit(core, "1", "another sender's task")
    with pytest.raises(NotFound, match="erased"):
        await soon(waiting)


async def test_a_stop_answers_the_current_batch_and_wakes_the_other_callers(core, models):
    release = asyncio.Event()
    models.policy.before_answering = release.wait
    await submit(core, "1")
    await eventually(lambda: models.policy.requests)
    await submit(core, "2")
    current, queued = await waiter(core, "1"), await waiter(core, "2")
    async with running(core.workers.stop(60)) as stopping:
        await eventually(lambda: core.workers["a"]._stopping)
        release.set()
        await soon(stopping)
    assert (await soon(current)).state == "done"
    with pytest.raises(Unavailable, match=r"stopping or reloading\. Task 2 is stored"):
        await soon(queued)


async def test_a_stop_that_gives_up_on_a_batch_wakes_its_caller(core, models):
    models.policy.before_answering = asyncio.Event().wait
    await submit(core, "1")
    await eventually(lambda: models.policy.requests)
    waiting = await waiter(core, "1")
    await core.workers.stop(0)
    with pytest.raises(Unavailable, match="Task 1 is stored"):
        await soon(waiting)


async def test_a_chat_round_that_comes_during_a_stop_is_refused(core):
    await ask(core, "hello", id="1")
    worker, task = core.workers["a"], core.reader.task("a", "1")
    chat = ChatContext(steps=[Step(call=Call(tool="on", arguments={}), result="done")])
    async with worker.paused():
        stopping = asyncio.create_task(worker.stop(60))
        await asyncio.sleep(0)
        continuing = asyncio.create_task(worker.continue_chat(task, chat))
        await asyncio.sleep(0)
    await soon(stopping)
    with pytest.raises(Unavailable, match="stopping"):
        await soon(continuing)
